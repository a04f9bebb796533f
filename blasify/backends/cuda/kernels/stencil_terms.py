"""Writes the expression of a Stencil as structs and functions. stencil.cu says how they are used.

For `sqrt(sum(x * k))`, `element` converts x, `weight` loads k, `take` is one multiply-add, and
`result` takes the root.
"""

from collections.abc import Iterable, Mapping

from blasify.backends.cuda.kernels.source import Source, c_type
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES, View
from blasify.steps.stencils import ELEMENT, WEIGHT, Stencil

_PARAMETERS = "const Parameters& p"


class Terms:
    def __init__(self, step: Stencil, source: Source) -> None:
        self.step, self.source, self.nodes = step, source, step.expression.nodes

    def text(self) -> str:
        step, sizes = self.step, self.step.sizes
        elements, weights = step.staged(ELEMENT), step.staged(WEIGHT)
        leaves = [p for p, node in enumerate(self.nodes) if node.operator == ELEMENT]
        held = {p: f"held(x.v{p})" for p in leaves}
        stored = "".join(f"{c_type(self._view(p).dtype)} v{p}; " for p in leaves)
        return "\n".join(
            [
                "typedef decltype(Parameters().batch.at(0)) offsets_t;",
                f"struct Loaded {{ {stored}}};",
                self._struct("Element", elements, sizes.element),
                self._struct("Weight", weights, sizes.weight),
                self._struct("Totals", step.totals, sizes.total),
                _function(
                    f"Loaded loaded({_PARAMETERS}, offsets_t at)",
                    [f"return {{{', '.join(map(self._fetched, leaves))}}};"],
                ),
                self._making(f"Element element({_PARAMETERS}, Loaded x)", elements, held),
                self._making(f"Weight weight({_PARAMETERS}, offsets_t at)", weights, {}),
                *self._reducing(elements, weights),
                *self._finishing(),
            ]
        )

    def _reducing(self, elements: list[int], weights: list[int]) -> list[str]:
        totals = [(t, self.nodes[t].operator.title()) for t in self.step.totals]
        given = {p: f"x.v{p}" for p in elements} | {p: f"w.v{p}" for p in weights}
        take = self._lines([self.nodes[t].arguments[0] for t, _ in totals], given)
        take += [self._taken(t, how, given) for t, how in totals]
        restart = [f"t.v{t} = {how}::identity<{self._type(t)}>();" for t, how in totals]
        join = [f"t.v{t} = {how}::of(t.v{t}, other.v{t});" for t, how in totals]
        return [
            _function("void restart(Totals& t)", restart),
            _function(f"void take({_PARAMETERS}, Totals& t, Element x, Weight w)", take),
            _function("void join(Totals& t, Totals other)", join),
        ]

    def _taken(self, total: int, how: str, given: Mapping[int, str]) -> str:
        (position,) = self.nodes[total].arguments
        term, own = self.nodes[position], f"t.v{total}"
        if how == "Sum" and position not in given:
            if term.operator in ("multiply", "square"):
                a, b = term.arguments[0], term.arguments[-1]
                return f"{own} = op::multiply_add(v{a}, v{b}, {own});"
            if term.operator == "scale":
                a, b = term.arguments
                parts = (f"op::multiply_add(v{a}.{x}, v{b}, {own}.{x})" for x in ("real", "imag"))
                return f"{own} = {{{', '.join(parts)}}};"
        return f"{own} = {how}::of({own}, v{position});"

    def _finishing(self) -> list[str]:
        step, source = self.step, self.source
        # The last out is array 0, and the others follow the inputs.
        numbers = [*range(source.first_other, len(source.arrays)), 0]
        outs = [(n, c_type(source.arrays[n].dtype)) for n in numbers]
        lines = self._lines(list(step.results), {t: f"t.v{t}" for t in step.totals})
        values = (f"convert<{t}>(v{r})" for (_, t), r in zip(outs, step.results, strict=True))
        return [
            f"struct Results {{ {''.join(f'{t} x{n}; ' for n, t in outs)}}};",
            _function(
                f"Results result({_PARAMETERS}, offsets_t at, Totals t)",
                [*lines, f"return {{{', '.join(values)}}};"],
            ),
            f"#define EACH_OUT(X) {' '.join(f'X({number})' for number in numbers)}",
        ]

    def _struct(self, name: str, positions: list[int], nbytes: int) -> str:
        members = "".join(f"{self._type(p)} v{p}; " for p in self._widest_first(positions))
        return f"struct alignas({min(max(nbytes, 1), VECTOR_BYTES)}) {name} {{ {members}}};"

    def _making(self, head: str, positions: list[int], given: Mapping[int, str]) -> str:
        members = ", ".join(f"v{p}" for p in self._widest_first(positions))
        return _function(head, [*self._lines(positions, given), f"return {{{members}}};"])

    def _widest_first(self, positions: list[int]) -> list[int]:
        """In this order a struct has no gaps."""
        return sorted(positions, key=lambda p: -dtypes.widened(self.nodes[p].dtype).itemsize)

    def _lines(self, roots: list[int], given: Mapping[int, str]) -> list[str]:
        """Statements that compute `roots`, from the nodes whose text is `given`."""
        values = dict(given)
        for position in self.step.needed(roots, list(given)):
            node = self.nodes[position]
            if isinstance(node.source, View):
                values[position] = f"held({self._fetched(position)})"
            else:
                values[position] = self.source.text(node, [f"v{a}" for a in node.arguments])
        return [f"const {self._type(p)} v{p} = {value};" for p, value in values.items()]

    def _fetched(self, position: int) -> str:
        number = self.source.arrays.index(self._view(position), 1)
        return f"fetch<ALIGNED, 1>(FIRST{number} + at.of[{number}], 1).at[0]"

    def _view(self, position: int) -> View:
        view = self.nodes[position].source
        assert isinstance(view, View)
        return view

    def _type(self, position: int) -> str:
        return c_type(dtypes.widened(self.nodes[position].dtype))


def _function(head: str, lines: Iterable[str]) -> str:
    return "\n".join([f"FUNCTION {head} {{", *(f"  {line}" for line in lines), "}"])
