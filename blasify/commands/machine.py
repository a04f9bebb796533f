"""Whether the commands can use a GPU here."""

from blasify.backends import missing_gpu_extra


def why_no_gpu() -> str | None:
    try:
        import cupy
    except ModuleNotFoundError as error:
        return str(missing_gpu_extra(error))
    try:
        cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CuPy finds no GPU ({error})"
    return None
