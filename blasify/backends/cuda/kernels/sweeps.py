"""Source and arguments for the Sweep kernel."""

from blasify.backends.cuda.kernels.contractions import STREAM_BYTES
from blasify.backends.cuda.kernels.passes import Passes, function
from blasify.backends.cuda.kernels.source import Kernel, Source, c_type, template
from blasify.problems.layout import VECTOR_BYTES, IotaView, PaddedView, View, ceil_div, round_up
from blasify.steps.sweeps import TICKET_LINKS, Sweep

# A thread adds up about this many terms, and then adds that to its total.
CHUNK_TERMS = 256
# The single elements of a late input that are on their way while earlier ones are used.
AHEAD = 8


def sweep_kernel(step: Sweep) -> Kernel:
    work = step.work
    links = [step.links] if step.links else []
    source = Source(work.expression, work.out, [*work.outs[:-1], *links])
    source.count_up_to(max(work.rows, work.depth, step.splits * step.split_stride))
    columns = source.axes("kept", work.kept[1:] if step.row_axis else work.kept)
    source.axes("rows", [0] if step.row_axis else [])
    source.axes("terms", work.reduced)
    trip = step.stride * step.unroll
    source.divisors(tiles=step.tiles, columns=columns // step.kept_vector)
    source.indices(part=round_up(ceil_div(work.depth, step.splits), trip))
    source.offsets(split_stride=step.split_stride)

    block, threads = _define_block(step, source)
    each = step.vector // step.kept_vector
    chunks = work.rounds and step.loads * each > 2 * CHUNK_TERMS
    sure = min(step.unroll - step.spare, work.depth // step.stride)
    source.define(
        THREADS_ALONG_TERMS=step.threads_along_terms,
        VECTOR_ALONG_TERMS=step.vector_along_terms,
        VECTOR=step.vector,
        ROWS=step.rows,
        ROW_AXIS=step.row_axis,
        UNROLL=step.unroll,
        AHEAD=max(AHEAD // step.vector**2, 1),
        TERM_RANK=len(work.reduced),
        RESIDENT=step.resident,
        SURE=sure if step.resident and (not work.scans or step.reduced_threads == 1) else 0,
        SPLIT=step.splits > 1,
        SCANS=bool(work.scans),
        CHAINED=bool(links),
        LINKS=sum(step.scan_words),
        CHUNK=ceil_div(CHUNK_TERMS, step.unroll * each) if chunks else 0,
        PASSES=work.passes,
        WRITING_PASS=work.writing_pass,
        HAS_LONG=any(map(work.is_long, work.outs)),
        HAS_SHORT=not all(map(work.is_long, work.outs)),
        BLOCKS=_blocks(step, threads),
    )
    totals = [work.total_bytes(t) for stage in range(work.passes) for t in work.totals(stage + 1)]
    source.define(TOTAL_BYTES=max([1, *totals, *(4 * words for words in step.scan_words)]))
    if links:
        assert step.loads <= step.unroll
        source.indices(splits=step.splits, lookahead=step.lookahead * trip)
        source.define(LINKS_ARRAY=f"FIRST{len(source.arrays) - 1}", TICKET_LINKS=TICKET_LINKS)
    code = [template(name) for name in ("shares", "reductions", "totals")]
    code += [template("scans")] * bool(work.scans)
    if work.recurrences:
        source.define(RUN_BYTES=_run_bytes(step))
        code.append(template("recurrences"))
    code += [_arrays(step, source), Passes(step, source).text()]
    return source.assemble("sweep", code, step.tiles * step.splits, block)


def _blocks(step: Sweep, threads: int) -> int:
    """Those that a multiprocessor has to hold at once. 0 leaves the choice to the compiler."""
    if (work := step.work).recurrences:  # they take more registers, and most with wide states
        is_light = step.loads <= step.unroll and max(map(work.held_bytes, work.scans)) <= 8
        is_light |= step.reduced_threads == 1
        return (512 if work.has_wide_states and not is_light else 768) // threads
    is_large = threads > (512 if step.most_threads else 256)  # two hide each other's barriers
    return 1024 // threads if work.scans or is_large else 0


def _run_bytes(step: Sweep) -> int:
    """The most that a thread trades with the others of its warp at once, for a recurrence."""
    work, nodes = step.work, step.work.expression.nodes
    gains = [nodes[scan].arguments[0] for scan in work.recurrences]
    traded = [*work.recurrences, *(gain for gain in gains if work.varies[gain])]
    return round_up(step.unroll * step.vector * max(nodes[p].dtype.itemsize for p in traded), 16)


def _define_block(step: Sweep, source: Source) -> tuple[tuple[int, int], int]:
    """Gives the block's shape, and the most threads that the kernel is compiled for.

    SLOTS is the most parts of one total that a block's warps exchange.
    """
    kept, reduced = step.kept_threads, step.reduced_threads
    source.define(RUN_TIME_BLOCK=step.most_threads > 0)
    if step.most_threads:
        threads, is_short = max(step.most_threads, 256), step.most_threads == 32
        source.define(KEPT_THREADS="blockDim.y", REDUCED_THREADS="blockDim.x", LANE_STEP=1)
        source.define(IN_WARP="blockDim.x" if is_short else 32)
        source.define(THREADS=threads, SLOTS=1 if is_short else threads // 32)
        return (reduced, kept), threads
    lane_step = 1 if step.threads_along_terms else kept
    in_warp = 1 if 32 % lane_step else min(reduced, 32 // lane_step)
    source.define(KEPT_THREADS=kept, REDUCED_THREADS=reduced, LANE_STEP=lane_step)
    source.define(IN_WARP=in_warp)
    source.define(
        THREADS=kept * reduced, SLOTS=kept * reduced // in_warp if reduced > in_warp else 1
    )
    return (kept * reduced, 1), kept * reduced


def _arrays(step: Sweep, source: Source) -> str:
    outs = [0, *range(source.first_other, len(source.arrays))]
    members, aims, ahead, long, short = [], [], [], list[str](), list[str]()
    for number, view in enumerate(source.arrays[: -1 if step.links else None]):
        members.append(f"  Share<{_share(step, number, view, number in outs)}> x{number};")
        aims.append(f"x{number}.aim(p, FIRST{number}{' + part' * (number in outs)}, rows, k);")
        if step.lookahead and number not in outs and type(view) is View and step.work.is_long(view):
            ahead.append(f"x{number}.prefetch(p, k, p.lookahead);")
        if number in outs and step.work.is_long(view):
            long.append(f"x{number}.save(p, row, k, u);")
        elif number in outs:
            short.append(f"x{number}.save(p, row, 0, 0);")
    for number, scan in enumerate(step.work.scans):
        members.append(f"  {_running(step, scan, sum(step.scan_words[:number]))} s{scan};")
    functions = [
        function("FUNCTION void prefetch(const Parameters& p, index_t k)", ahead),
        function("FUNCTION void restart_scans()", [f"s{s}.restart();" for s in step.work.scans]),
        function(
            "FUNCTION void aim(const Parameters& p, const offsets_t* rows, index_t k, int64 part)",
            aims,
        ),
        function("FUNCTION void save_long(const Parameters& p, int row, index_t k, int u)", long),
        function("FUNCTION void save_short(const Parameters& p, int row)", short),
    ]
    return "\n".join(["struct Arrays {", *members, *functions, "};"])


def _running(step: Sweep, scan: int, link: int) -> str:
    """The type of what a thread holds of a scan."""
    nodes = step.work.expression.nodes
    node, element = nodes[scan], c_type(nodes[scan].dtype)
    if scan not in step.work.recurrences:
        return f"Running<{node.operator.title()}<{element}>, {link}>"
    gain = node.arguments[0]
    is_steady = int(not step.work.varies[gain])
    return f"Recurrence<{element}, {c_type(nodes[gain].dtype)}, {is_steady}, {link}>"


def _share(step: Sweep, number: int, view: View, is_out: bool) -> str:
    """The arguments of the template `Share`."""
    work = step.work
    axis = view.rank - 1 if step.vector_along_terms else work.kept[-1]
    piece = view.widest_vector(axis, step.vector & -step.vector)
    while is_out and step.split_stride % piece:
        piece //= 2
    shared = not is_out and not any(view.strides[a] for a in ([0] if step.row_axis else work.kept))
    streams = (
        work.passes == 1
        and not work.rereads
        and not is_out
        and view.nbytes == view.size * view.dtype.itemsize >= STREAM_BYTES
        and piece * view.dtype.itemsize == VECTOR_BYTES
        and step.threads_along_terms == step.vector_along_terms
    )
    steps = (view.strides[a] if view.strides[a] in (0, 1) else "ANY" for a in (axis, -1))
    flags = (int(bool(flag)) for flag in (work.is_long(view), shared, streams))
    element = c_type(view.dtype)
    pointer = {IotaView: "Iota<{}>", PaddedView: "Padded<{}>"}.get(type(view), "{}*")
    return ", ".join(map(str, (pointer.format(element), element, number, piece, *steps, *flags)))
