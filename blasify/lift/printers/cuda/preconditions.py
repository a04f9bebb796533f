"""The tests with which a printed function starts. It has pointers, and so knows no lengths.

Each array is taken to be as long as the preconditions need, which the file's heading states:

    a.size >= m * k  and  m * k <= 2**31    ->    a_size = m * k;  if (!(m * k <= 2**31)) return ...
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.calls import domains
from blasify.lift.calls.model import Array
from blasify.lift.launch.shape import Launch
from blasify.lift.launch.structs import structs_in
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.syntax import filled, indented, returning
from blasify.lift.printers.kept_sizes import Default, KeptSizes, comparisons
from blasify.lift.symbolic import assumptions, sizes
from blasify.lift.symbolic.assumptions import Integer, Length, Quotient, Source, depends_on, proves
from blasify.lift.symbolic.sizes import Monomial, Size

_MOST = 2**62  # that a size may reach, so that no sum of a few overflows


class Preconditions:
    """It is made before the calls are printed, so that they can rely on it, and printed after."""

    def __init__(self, host: Host, parameters: Sequence[ir.Parameter], launch: Launch) -> None:
        self._host, self._launch, known = host, launch, host.known
        self.kept = KeptSizes(host.calls, launch.buffers)
        self.options, self._assumed = self.kept.options, len(known.preconditions)
        # An array that is passed twice has one length.
        firsts = {x[1:]: n for n, x in reversed(launch.buffers.items())}
        self._owners = {n: firsts[x[1:]] for n, x in launch.buffers.items()}
        self._lengths = {n: known.by_source[Length(n)] for n in launch.buffers}
        self._twins = {
            self._lengths[n]: sizes.symbol(self._lengths[x])
            for n, x in self._owners.items()
            if n != x
        }
        self._bounds: dict[int, list[tuple[Size, int]]] = {n: [] for n in self._owners.values()}
        self._conditions: list[Size] = []
        # A longer array does no harm, but the least length must still be within its bound.
        ceilings = {known.examples[n] - sizes.symbol(n) for n in self._lengths.values()}
        dropped = (
            x
            for x in domains.conditions(host.calls.domain)
            if x in ceilings and -x not in self.kept.conditions
        )
        for condition in (*self.kept.conditions, *dropped):
            self._add(assumptions.substitute(condition, self._twins))
        for number, parameter in enumerate(parameters):
            if isinstance(table := parameter.origin, ir.Global) and number in launch.buffers:
                spare = table.nbytes - self._bytes(number)
                self._conditions += [sizes.lowest_terms(spare)] * (assumptions.example(spare) >= 0)
            if isinstance(origin := parameter.origin, ir.Pointee):
                size = launch.buffers[origin.parameter].dtype.itemsize
                self._bounds[self._owners[origin.parameter]].append(
                    (origin.offset_bytes + parameter.nbytes, size)
                )
        self._conditions += [x.high - sizes.symbol(x.number) for x in self.options]
        if any(abs(x.example) >= _MOST for x in host.calls.domain.symbols):
            raise CannotRewrite("an integer that it depends on passes 2**62; print it as Python")
        if not self.hold(launch):  # some condition on a length is no plain bound
            for number in self._bounds:
                self._bounds[number].append((known.examples[self._lengths[number]], 1))
        integers = (
            sizes.symbol(x.number) - x.example
            for x in known.symbols.values()
            if isinstance(x.source, Integer)
        )
        self.is_one_size = not self.options and all(proves(x) and proves(-x) for x in integers)
        # Whether the launch follows from the integers. In Python it may follow from a length too.
        self.has_defaults = all(
            x.value is not None
            and not depends_on(x.value, Length)
            and not depends_on(x.divisor, Length)
            for x in self.kept.defaults
        )
        self._holders = structs_in(parameters)  # structs, whose own pointers are always null
        self._natural = {
            n: p.points_at.itemsize for n, p in enumerate(parameters) if p.points_at is not None
        }
        # For the heading, once `lines` has run.
        self.tests: list[str] = []
        self.lengths: dict[int, str] = {}
        self.chosen: dict[Source, str] = {}  # each part of the launch that is not given

    def _bytes(self, number: int) -> Size:
        length = sizes.symbol(self._lengths[self._owners[number]])
        return length * self._launch.buffers[number].dtype.itemsize

    def _add(self, condition: Size) -> None:
        for owner, bounds in self._bounds.items():
            a, rest = sizes.divide(condition, sizes.symbol(self._lengths[owner]))
            if isinstance(a, int) and a > 0 and not depends_on(rest, Length):
                bounds += [(-rest, a)] * (
                    (-rest, a) not in bounds and not (isinstance(rest, int) and rest >= 0)
                )
                return
        self._conditions += [] if isinstance(condition, int) and condition >= 0 else [condition]

    def hold(self, launch: Launch) -> bool:
        host = self._host
        symbols, values = (
            [*host.known.symbols.values()],
            domains.values_for(host.calls.domain, launch),
        )
        values = domains.complete(symbols, {**host.known.examples, **values})
        least = {
            owner: max([0, *(-(-sizes.evaluate(size, values) // a) for size, a in bounds)])
            for owner, bounds in self._bounds.items()
        }
        if any(count > values[self._lengths[owner]] for owner, count in least.items()):
            return False
        values |= {self._lengths[n]: least[owner] for n, owner in self._owners.items()}
        values = domains.complete(symbols, values)
        return all(sizes.evaluate(x, values) >= 0 for x in (*self._conditions, *host.conditions))

    def _length(self, number: int) -> str:
        """Gives the text of an array's least length."""
        size, bounds = self._host.size, self._bounds[self._owners[number]]
        for bound in list(bounds):
            if any(x != bound and x[1] == bound[1] and proves(x[0] - bound[0]) for x in bounds):
                bounds = [x for x in bounds if x != bound]
        texts = [
            str(-(-x // a))
            if isinstance(x, int)
            else size(x)
            if a == 1
            else f"{size.factor(x + a - 1)} / {a}"
            for x, a in bounds
        ]
        texts = ["0"] * (not any(proves(x) for x, _ in bounds)) + texts
        return f"std::max<long long>({{{', '.join(texts)}}})" if texts[1:] else texts[0]

    def lines(self, tests_overlaps: bool) -> list[str]:
        """It is called once all the sizes of the calls have been printed."""
        host, known, aliasing = self._host, self._host.known, list[str]()
        owners = [n for n, bounds in self._bounds.items() if bounds and tests_overlaps]
        for pair in must_be_apart(self._launch, owners, host.calls.written):
            host.pointers |= {*pair}
            host.shared.support.add("overlaps")
            spans = (f"{host.arrays[n]}, {host.size(self._bytes(n))}" for n in pair)
            aliasing.append(f"overlaps({', '.join(spans)})")
        aliasing += self._pointers()
        conditions = [*self._conditions, *host.conditions, *known.preconditions[self._assumed :]]
        limits = [f"{host.size(x)} > INT_MAX" for x in host.ints]
        self.lengths = {n: self._length(n) for n in self._owners}
        used = known.closure(*conditions, *host.size.printed)
        for source in (known.symbols[n].source for n in sorted(used)):
            if isinstance(source, Quotient):  # C rounds toward zero, and faults on a divisor of 0
                conditions += [
                    x for x in (source.divisor - 1, source.numerator) if sizes.positive_part(x) != x
                ]
        conditions = [x for x in dict.fromkeys(conditions) if not isinstance(x, int) or x < 0]
        options = {x.number for x in self.options}
        last = [x for x in conditions if depends_on(x, Length)]
        middle = [x for x in conditions if x not in last and options & known.closure(x)]
        first = [x for x in conditions if x not in last and x not in middle]
        tests = [self._comparisons(x) for x in (first, middle, last)]
        defaults = [
            line
            for default in self.kept.defaults
            if self.has_defaults
            for line in self._default(default)
        ]
        early, late = self._overflows(options)
        definitions = [
            f"{host.symbols[Length(n)]} = {text}"
            for n, text in self.lengths.items()
            if Length(n) in host.symbols
        ]
        self.tests[:0] = itertools.chain(*tests)
        return [
            *_unless(early, "TOO_LARGE"),
            *_unless_all(tests[0]),
            *defaults,
            *_unless(late, "TOO_LARGE"),
            *_unless_all(tests[1]),
            *(filled("const long long ", definitions, ";") if definitions else []),
            *_unless_all(tests[2]),
            *_unless(aliasing, "PRECONDITION"),
            *_unless(limits, "TOO_LARGE"),
        ]

    def _comparisons(self, conditions: Sequence[Size]) -> list[str]:
        within = [x - max(sizes.constant_of(x) - _MOST, 0) for x in conditions]
        tests = comparisons(self._host.known, self._host.size, within)
        tests.sort(key=lambda x: not (x[0].isidentifier() and x[1:] == (">=", "0")))
        return [" ".join(test) for test in tests]

    def _default(self, default: Default) -> Iterator[str]:
        """A part of the launch that is not given follows from the sizes."""
        host, (symbol, value, divisor, is_exact) = self._host, default
        assert value is not None
        name, size, doubts = host.symbol_name(symbol.source), host.size, list[str]()
        if not is_exact:
            chosen = f"std::max<long long>({size(value)}, 1)"
        elif divisor == 1:
            chosen = size(value)
        else:
            step = (
                divisor if isinstance(divisor, int) else f"std::max<long long>({size(divisor)}, 1)"
            )
            chosen = f"{size.factor(value)} / {step}"
            doubts = [f"{size(value)} != {size(divisor * sizes.symbol(symbol.number))}"]
        self.chosen[symbol.source] = chosen
        if doubts:
            lines = [f"{name} = {chosen};", *_unless(doubts, "PRECONDITION")]
            yield from [f"if ({name} < 0) {{", *indented(lines), "}"]
        else:
            yield f"if ({name} < 0) {name} = {chosen};"

    def _overflows(self, options: set[int]) -> tuple[list[str], list[str]]:
        """Gives tests, in doubles, for the products that 64 bits may not hold: those of the
        arguments alone, and those that need the launch too."""
        known, limits = self._host.known, dict[Monomial, int]()  # as powers of two
        for size in map(self._upper, list(self._host.size.printed)):
            parts = sizes.terms_of(size) if assumptions.bound_of(size) >= 2 * _MOST else ()
            for product, a in parts:
                power = (_MOST // (a * len(parts))).bit_length() - 1
                if product and assumptions.bound_of(sizes.size_of({product: 1})) >> max(power, 0):
                    limits[product] = min(power, limits.get(product, power))
        found: tuple[list[str], list[str]] = [], []
        for product, power in sorted(limits.items()):
            if math.prod(known.examples[n] + 1 for n in product) > 2**power:
                raise CannotRewrite(
                    "its sizes may pass 64 bits as C++ computes them; print it as Python"
                )
            is_late = not options.isdisjoint(product)
            wider = [x for x in limits if x != product and is_late != options.isdisjoint(x)]
            if all(sizes.without(x, product) is None or limits[x] > power for x in wider):
                names = (self._host.symbol_name(known.symbols[n].source) for n in product)
                found[is_late].append(f"{' * '.join(f'({x} + 1.0)' for x in names)} > 0x1p{power}")
        return found

    def _upper(self, size: Size) -> Size:
        """Gives a polynomial of the arguments that no partial sum of `size` passes. Lengths are
        held in range by the sizes that they follow from."""
        changes: dict[int, Size] = {}
        for number in sizes.symbols_in(size):
            source = self._host.known.symbols[number].source
            if isinstance(source, Quotient):
                step = source.divisor if isinstance(source.divisor, int) else 1
                parts = sizes.terms_of(self._upper(source.numerator))
                changes[number] = sizes.size_of({x: -(-a // step) for x, a in parts})
            elif isinstance(source, Length):
                changes[number] = 1
        return sizes.substitute(sizes.positive_part(size) + sizes.positive_part(-size), changes)

    def spans(self) -> dict[int, str]:
        """Gives the bytes that each array must have, unless they are none."""
        return {n: self._host.size(self._bytes(n)) for n, bounds in self._bounds.items() if bounds}

    def _pointers(self) -> Iterator[str]:
        """Gives what must not hold of the pointers."""
        host, buffers, names = self._host, self._launch.buffers, self._host.arrays
        parameters = {n: x for n, x in enumerate(host.calls.parameters) if isinstance(x, Array)}
        firsts = {x.group: n for n, x in reversed(buffers.items())}
        for number, parameter in parameters.items():
            name, test = names[number], ""
            if parameter.dtype is None and number not in self._holders:
                test, word = name, f"{name} is null"
            elif parameter.dtype is not None and (first := firsts[parameter.group]) != number:
                gap = buffers[number].start - buffers[first].start
                host.pointers.add(first)
                test = f"size_t({name}) - size_t({names[first]}) != size_t({gap})"
                word = (
                    f"{name} is {gap} bytes past {names[first]}"
                    if gap
                    else f"{name} is {names[first]}"
                )
            elif parameter.is_optional:
                test, word = f"!{name}", f"{name} is not null"
            if test:
                host.pointers.add(number)
                self.tests.append(word)
                yield test
            if (nbytes := host.alignments.get(number, 1)) > self._natural.get(number, 1):
                self.tests.append(f"{name} is aligned to {nbytes} bytes")
                yield f"size_t({name}) % {nbytes}"


def must_be_apart(
    launch: Launch, arrays: Iterable[int], written: Iterable[int]
) -> Iterator[tuple[int, int]]:
    """Gives the pairs that did not overlap in the analysis, and of which one is written."""
    changing = {launch.buffers[number].group for number in written}
    for a, b in itertools.combinations(arrays, 2):
        if (
            len(groups := {launch.buffers[a].group, launch.buffers[b].group}) > 1
            and changing & groups
        ):
            yield a, b


def _unless(tests: Sequence[str], error: str) -> list[str]:
    return returning(filled("if (", tests, ")", " ||"), error) if tests else []


def _unless_all(tests: Iterable[str]) -> list[str]:
    return (
        returning(filled("if (!(", given, "))", " &&"), "PRECONDITION")
        if (given := list(tests))
        else []
    )
