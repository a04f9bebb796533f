"""Gets a block FFT from cuFFTDx and links it into a kernel. It needs no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from cuda.bindings import nvjitlink
from nvmath.bindings import mathdx

from blasify.backends.cuda import compiler
from blasify.errors import UnavailableError
from blasify.problems.dtypes import DType
from blasify.steps.transforms import BlockFft


@contextmanager
def _descriptor(fft: BlockFft, dtype: DType, capability: int) -> Iterator[int]:
    precisions = mathdx.CommondxPrecision
    operators = {
        "API": mathdx.CufftdxApi.LMEM,
        "SM": 10 * capability,
        "SIZE": fft.size,
        "PRECISION": precisions.F32 if dtype.itemsize == 8 else precisions.F64,
        "TYPE": mathdx.CufftdxType.C2C,
        "DIRECTION": mathdx.CufftdxDirection.FORWARD,
        "EXECUTION": mathdx.CommondxExecution.BLOCK,
        "FFTS_PER_BLOCK": fft.lines,
        "ELEMENTS_PER_THREAD": fft.per_thread,
    }
    try:
        handle = mathdx.cufftdx_create_descriptor()
    except RuntimeError as error:
        raise UnavailableError(f"libmathdx is installed but does not load: {error}") from error
    try:
        for name, value in operators.items():
            mathdx.cufftdx_set_operator_int64(handle, mathdx.CufftdxOperatorType[name], value)
        mathdx.cufftdx_set_option_str(handle, mathdx.CommondxOption.SYMBOL_NAME, "block_fft")
        yield handle
    except mathdx.LibMathDxError as error:
        raise UnavailableError(
            f"cuFFTDx cannot build {fft} for sm_{capability}: {error}"
        ) from error
    finally:
        mathdx.cufftdx_destroy_descriptor(handle)


def shared_bytes(fft: BlockFft, dtype: DType, capability: int) -> int:
    """The scratch that the transform needs. This takes no build."""
    with _descriptor(fft, dtype, capability) as handle:
        stride, storage, nbytes = (
            int(mathdx.cufftdx_get_trait_int64(handle, mathdx.CufftdxTraitType[name]))
            for name in ("STRIDE", "STORAGE_SIZE", "SHARED_MEMORY_SIZE")
        )
    if (stride * storage, storage) != (fft.size, fft.per_thread):
        raise UnavailableError(f"cuFFTDx pads {fft}, which needs a workspace")
    return nbytes


def _transform(fft: BlockFft, dtype: DType, capability: int) -> bytes:
    code = mathdx.commondx_create_code()
    try:
        with _descriptor(fft, dtype, capability) as handle:
            mathdx.commondx_set_code_option_int64(
                code, mathdx.CommondxOption.TARGET_SM, 10 * capability
            )
            mathdx.cufftdx_finalize_code(code, handle)
        ltoir = bytearray(mathdx.commondx_get_code_ltoir_size(code))
        mathdx.commondx_get_code_ltoir(code, len(ltoir), ltoir)
        return bytes(ltoir)
    finally:
        mathdx.commondx_destroy_code(code)


def _link(name: str, parts: list[bytes], capability: int) -> bytes:
    # Without the last two, the twiddle tables of every size come along: 2 MB for each kernel.
    options = [
        f"-arch=sm_{capability}",
        "-lto",
        "-optimize-unused-variables",
        f"-kernels-used={name}",
    ]
    linker = nvjitlink.create(len(options), options)
    try:
        for number, part in enumerate(parts):
            nvjitlink.add_data(linker, nvjitlink.InputType.ANY, part, len(part), f"part{number}")
        nvjitlink.complete(linker)
        code = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, code)
        return bytes(code)
    except nvjitlink.nvJitLinkError as error:
        raise UnavailableError(
            f"nvJitLink, which must be no older than NVRTC, failed: {error}"
        ) from error
    finally:
        nvjitlink.destroy(linker)


def cubin(name: str, source: str, fft: BlockFft, dtype: DType, capability: int) -> bytes:
    """The transform is cached by itself too: it takes seconds, and many kernels share it."""
    fft = BlockFft(fft.size, fft.per_thread, lines=fft.lines)
    key = f"libmathdx {mathdx.get_version()} {capability} {dtype} {fft}"

    def build() -> bytes:
        transform = compiler.cached("cufftdx", key, lambda: _transform(fft, dtype, capability))
        kernel = compiler.compiled(source, capability, "unlinked")
        return _link(name, [kernel, transform], capability)

    return compiler.cached("kernels", f"{key}\n{source}", build)
