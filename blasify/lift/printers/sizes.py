"""Prints sizes, and inequalities between them, as Python. `cuda.syntax` adapts it to C++."""

import copy
from collections.abc import Callable, Mapping, Sequence

from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import Length, Quotient, Source, Symbol
from blasify.lift.symbolic.sizes import Polynomial, Size, terms_of

_SUM, _PRODUCT, _ATOM = 6, 7, 9  # how tightly Python binds each
_LARGE = 1 << 22


class SizePrinter:
    """`name` gives the text of a symbol that is no quotient."""

    POWER_OF_TWO = "2**{}"

    def __init__(
        self,
        symbols: Mapping[int, Symbol],
        name: Callable[[Source], str],
        equalities: Sequence[tuple[int, Size]] = (),
    ) -> None:
        self._symbols, self._name = symbols, name
        self._equalities = [x for x in equalities if isinstance(x[1], Polynomial)]

    def __call__(self, size: Size, tightness: int = 0) -> str:
        text, binds = self.bound(size)
        return text if binds >= tightness else f"({text})"

    def factor(self, size: Size) -> str:
        return self(size, _PRODUCT)

    def shape(self, shape: Sequence[Size]) -> str:
        return f"({', '.join(map(self, shape))}{',' * (len(shape) == 1)})"

    def bound(self, size: Size) -> tuple[str, int]:
        """Gives the text, and how tightly it binds."""
        if isinstance(size, int):
            return str(size), _ATOM - (size < 0)
        parts: list[tuple[bool, str, int]] = []
        for number in sorted(sizes.symbols_in(size)):
            if isinstance(source := self._symbols[number].source, Quotient):
                times = -sizes.divide(size, sizes.symbol(number) * source.divisor)[0]
                rest = size - times * (source.numerator - sizes.symbol(number) * source.divisor)
                if times in (1, -1) and len(terms_of(rest)) + 1 < len(terms_of(size)):
                    parts.append((times == -1, self._quotient(source, "%"), _PRODUCT))
                    size = rest
        for number, value in self._equalities:  # n, where that is known to be 4 * (n // 4)
            times, rest = sizes.divide(size, value)
            size = times * sizes.symbol(number) + rest if times else size
        for monomial, a in sorted(terms_of(size), key=lambda term: (-len(term[0]), term[0])):
            texts = [str(abs(a))] * (abs(a) != 1 or not monomial)
            for source in (self._symbols[number].source for number in monomial):
                if not isinstance(source, Quotient):
                    texts.append(self._name(source))
                else:
                    text = self._quotient(source, "//")
                    is_bare = len(monomial) == abs(a) == 1 or text.isidentifier()
                    texts.append(text if is_bare else f"({text})")
            parts.append(
                (
                    a < 0,
                    " * ".join(texts),
                    _ATOM if " " not in "".join(texts) and len(texts) == 1 else _PRODUCT,
                )
            )
        (is_negative, text, binds), *others = sorted(parts, key=lambda part: part[0]) or [
            (False, "0", _ATOM)
        ]
        text = (
            text if not is_negative else f"-({text})" if "//" in text or "%" in text else f"-{text}"
        )
        text += "".join(f" {'-' if minus else '+'} {part}" for minus, part, _ in others)
        return text, _SUM if others or is_negative else binds

    def _integer(self, value: int) -> str:
        """Writes the limits of C's types as the powers of two that they are near."""
        for power in (value.bit_length() - 1, value.bit_length()) if value >= _LARGE else ():
            if abs(gap := value - 2**power) <= 1 << 11:
                rest = f" {'-' if gap < 0 else '+'} {abs(gap)}" if gap else ""
                return self.POWER_OF_TWO.format(power) + rest
        return str(value)

    def _quotient(self, source: Quotient, sign: str) -> str:
        return f"{self(source.numerator, _PRODUCT)} {sign} {self(source.divisor, _ATOM)}"

    def comparison(self, size: Size, relation: str = ">=") -> tuple[str, str, str]:
        """Gives the sides of `size >= 0`, or of an equality, with no negative term if it can."""
        constant = sizes.constant_of(size)
        left = sizes.positive_part(size - constant)
        lengths = [x for x in sizes.symbols_in(size) if isinstance(self._symbols[x].source, Length)]
        if left == 0 or constant >= _LARGE:
            return self(constant - size), relation.replace(">", "<"), self._integer(constant)
        if relation == "==":
            return self._equality(size)
        if len(lengths) == 1 and sizes.divide(size, sizes.symbol(lengths[0]))[0] in (1, 2, 4, 8):
            left = size - sizes.divide(size, sizes.symbol(lengths[0]))[1]
        right = left - size
        return self(left), relation, self._integer(right) if isinstance(right, int) else self(right)

    def _equality(self, size: Size) -> tuple[str, str, str]:
        plain, constant = copy.copy(self), sizes.constant_of(size)
        plain._equalities = []
        if "%" in (whole := plain(size - constant)):
            return whole, "==", str(-constant)
        left = sizes.positive_part(size - constant)
        return plain(left), "==", plain(left - size)
