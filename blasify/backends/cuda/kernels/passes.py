"""Writes the expression of a Sweep as one struct for each pass. sweep.cu says how they are used."""

from collections.abc import Iterable, Sequence

from blasify.backends.cuda.kernels.source import Source, c_type
from blasify.problems import dtypes
from blasify.problems.layout import IotaView, View, dense_strides
from blasify.problems.operators import ARG_REDUCTIONS
from blasify.steps.sweeps import Sweep

_LOAD = "(const Parameters& p, Arrays& a, index_t k, int u)"
_COMPUTE = "(const Parameters& p, Arrays& a, Row& r, int row, int u, int lane)"
_SCAN = "(const Parameters& p, Arrays& a, Rows& rows, Team& team)"
# Operators that pass on a relative error of their arguments, and make nothing more of it.
_PROPORTIONAL = frozenset(("multiply", "divide", "square", "negative", "reciprocal"))


class Passes:
    def __init__(self, step: Sweep, source: Source) -> None:
        self.step, self.work, self.source = step, step.work, source
        self.nodes = step.work.expression.nodes
        self.loaded: set[View] = set()
        self.scanned: set[int] = set()
        self.exact = self._exact()

    def text(self) -> str:
        work = self.work
        members = [
            f"  {self._type(position)} v{position};"
            for position, varies in enumerate(work.varies)
            if not varies
        ]
        passes = (self._pass(number) for number in range(work.passes + 2))
        rows = "typedef Row Rows[ROWS][KEPT_VECTOR];"
        return "\n".join(
            ["struct Row {", *members, "};", rows, "template <int> struct Pass;", *passes]
        )

    def _pass(self, number: int) -> str:
        work = self.work
        totals = work.totals(number)
        pairs = list(zip(work.results, work.outs, strict=True))
        written = [pair for pair in pairs if number == work.writing_pass and work.is_long(pair[1])]
        roots = [a for total in totals for a in self.nodes[total].arguments]
        roots += [result for result, _ in written]
        terms = work.terms(roots, self.scanned)
        scans = [p for p in terms if p in work.scans and p not in self.scanned]
        if self.step.resident:
            self.scanned.update(scans)

        visit = self._computed(roots)
        visit += [f"r.v{total} = {self._accumulated(total)};" for total in totals]
        settle = [
            f"r.v{position} = {self._value(position)};"
            for position, stage in enumerate(work.stages)
            if stage == number and not work.varies[position] and position not in totals
        ]
        if number == work.passes:
            settle += self._results(pair for pair in pairs if not work.is_long(pair[1]))
        early, late = self._loads(number, terms, scans)
        each = [f"f({self.nodes[t].operator.title()}(), r.v{t}, other.v{t});" for t in totals]
        functions = [
            function(f"static FUNCTION void load{_LOAD}", [f"{x}.load(p, k, u);" for x in early]),
            function(
                f"static FUNCTION void load_late{_LOAD}", [f"{x}.load(p, k, u);" for x in late]
            ),
            function(
                "static FUNCTION void blank(Arrays& a, int u)", [f"{x}.blank(u);" for x in early]
            ),
            function(f"static FUNCTION void visit{_COMPUTE}", visit + self._results(written)),
            function(f"static FUNCTION void settle{_COMPUTE}", settle),
            function(
                "template <class F> static FUNCTION void each_total(Row& r, Row& other, F f)", each
            ),
        ]
        if work.scans:
            lines = [line for scan in scans for line in self._scan(scan)]
            functions.append(function(f"static FUNCTION void scan{_SCAN}", lines))
        return "\n".join([f"template <> struct Pass<{number}> {{", *functions, "};"])

    def _computed(self, roots: Sequence[int]) -> list[str]:
        terms = self.work.terms(roots, self.work.scans)
        return self.source.statements({p: self._value(p) for p in terms}, self._name)

    def _scan(self, scan: int) -> list[str]:
        arguments = self.nodes[scan].arguments
        return [
            "EACH(u, UNROLL) EACH(row, ROWS) EACH(lane, VECTOR) {",
            "  const Row& r = rows[row][lane % KEPT_VECTOR];",
            *(f"  {line}" for line in self._computed(arguments)),
            f"  a.s{scan}.put(row, u, lane, {', '.join(map(self._name, arguments))});",
            "}",
            f"a.s{scan}.scan(team);",
        ]

    def _loads(
        self, number: int, terms: Sequence[int], scans: Sequence[int]
    ) -> tuple[list[str], list[str]]:
        """What to load at the start of a trip, and what only just before its use."""
        work, step = self.work, self.step
        sources = (self.nodes[position].source for position in terms)
        views = [view for view in sources if isinstance(view, View)]
        if number == 0:
            return [self._array(view) for view in work.inputs if not work.is_long(view)], []
        late = []
        if step.resident:
            # What the rows have in common is in the cache, and is not worth its registers.
            late = [view for view in views if work.is_common(view) and step.reduced_threads > 1]
        if step.resident or scans:
            late += [view for view in views if not view.load_bytes and view not in late]
        scanned = [self.nodes[position].source for position in work.terms(scans)]
        late = [view for view in late if view not in scanned]
        views = [view for view in views if view not in self.loaded and view not in late]
        if step.resident:
            self.loaded.update(views)
        return [*map(self._array, views)], [*map(self._array, late)]

    def _array(self, view: View) -> str:
        return f"a.x{self.source.arrays.index(view, 1)}"

    def _type(self, position: int) -> str:
        node = self.nodes[position]
        if node.operator in ARG_REDUCTIONS:
            return f"Located<{', '.join(map(self._type, node.arguments))}>"
        return c_type(dtypes.widened(node.dtype))

    def _name(self, position: int) -> str:
        if self.nodes[position].operator in ARG_REDUCTIONS:
            return f"r.v{position}.index"
        return f"v{position}" if self.work.varies[position] else f"r.v{position}"

    def _value(self, position: int) -> str:
        node = self.nodes[position]
        if isinstance(node.source, View):
            return f"held({self._array(node.source)}.at(row, u, lane))"
        if position in self.work.scans:
            return f"a.s{position}.result(row, u, lane)"
        names = [self._name(argument) for argument in node.arguments]
        is_loose = node.dtype == dtypes.FLOAT32 and position not in self.exact
        if is_loose and self.work.varies[position] and node.operator in ("divide", "reciprocal"):
            divisor = self.nodes[node.arguments[-1]]
            if divisor.operator == "sqrt":
                root = f"quick::inverse_root({self._name(divisor.arguments[0])})"
                return f"op::multiply({names[0]}, {root})" if len(names) == 2 else root
        return self.source.text(node, names)

    def _exact(self) -> set[int]:
        """The nodes that have to round as NumPy's do: all but the factors of the terms of sums."""
        exact = set(self.work.results)
        for position, node in reversed(list(enumerate(self.nodes))):
            is_factor = node.operator in _PROPORTIONAL and position not in exact
            if node.operator != "sum" and not is_factor:
                exact.update(node.arguments)
        return exact

    def _accumulated(self, total: int) -> str:
        node = self.nodes[total]
        if node.operator in ARG_REDUCTIONS:
            how = "of_later" if self._rises(node.arguments[1]) else "of"
            pair = ", ".join(map(self._name, node.arguments))
            return f"{node.operator.title()}::{how}(r.v{total}, {{{pair}}})"
        term = self.nodes[node.arguments[0]]
        if node.operator == "sum" and term.operator in ("multiply", "square"):
            first, second = self._name(term.arguments[0]), self._name(term.arguments[-1])
            return f"op::multiply_add({first}, {second}, r.v{total})"
        return f"{node.operator.title()}::of(r.v{total}, {self._name(node.arguments[0])})"

    def _rises(self, index: int) -> bool:
        """Whether a node counts the terms in the order in which the kernel walks them."""
        view, rank = self.nodes[index].source, self.work.kept_rank
        return type(view) is IotaView and view.strides[rank:] == dense_strides(view.shape[rank:])

    def _results(self, pairs: Iterable[tuple[int, View]]) -> list[str]:
        return [
            f"a.x{out_number(self.source, out)}.at(row, u, lane) = "
            f"convert<{c_type(out.dtype)}>({self._name(result)});"
            for result, out in pairs
        ]


def out_number(source: Source, out: View) -> int:
    return 0 if out == source.arrays[0] else source.arrays.index(out, source.first_other)


def function(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"  {head} {{", *(f"    {line}" for line in lines), "  }"])
