"""Types the formula of a fused function, which may have several results, reductions and scans."""

from collections.abc import Mapping, Sequence

from blasify.errors import ArgumentTypeError
from blasify.problems import dtypes, operators
from blasify.problems.dtypes import DType
from blasify.problems.expression import Expression, Node
from blasify.problems.formula import Bound, Formula, Term, Typer
from blasify.problems.layout import Scalar, View


def type_results(
    formula: Formula,
    results: Sequence[int],
    operands: Sequence[View | Scalar],
    counts: Mapping[int, int],
    index: View,
) -> tuple[Expression, tuple[int, ...], tuple[Bound, ...]]:
    """Types a formula with several results.

    `counts` has the number of terms of each reduction and scan, and `index` numbers those terms.
    """
    typer = _FusedTyper(operands, None)
    for number, instruction in enumerate(formula):
        if instruction[0] == "reduce":
            _, position, name, _, _, named, *ddof = instruction
            term, count = typer.terms[position], counts[number]
            if name in operators.ARG_REDUCTIONS:
                typer.terms.append(typer.arg_reduction(name, term, count, index))
            elif name in ("var", "std"):
                typer.terms.append(typer.variance(name, term, named, count, *ddof))
            else:
                typer.terms.append(typer.reduction(name, term, named, count))
        elif instruction[0] == "scan":
            _, position, name, _, named = instruction
            typer.terms.append(typer.scan(name, typer.terms[position], named, counts[number]))
        elif instruction[0] == operators.RECURRENCE:
            gain, term, initial = (typer.terms[position] for position in instruction[1:4])
            typer.terms.append(typer.recurrence(gain, term, initial, counts[number]))
        elif instruction[0] == "imag":
            typer.terms.append(typer.shaped_imag(typer.terms[instruction[1]]))
        else:
            typer.terms.append(typer.term(*instruction))
    terms = [typer.terms[result] for result in results]
    roots = [typer.convert(term, dtypes.promote([term.type])) for term in terms]
    return *typer.builder.finish_all(roots), tuple(typer.bounds)


class _FusedTyper(Typer):
    """Also types what only `fused` has. `named` is the name of the dtype that was asked for."""

    def total(self, operator: str, term: Term, dtype: DType, count: int) -> int:
        """A reduction or a scan in `dtype`, not yet rounded to it if that is a half type."""
        wide = dtypes.widened(dtype)
        terms = self.builder.cast(self.convert(term, dtype), wide)
        return terms if count == 1 else self.builder.apply(operator, wide, terms)

    def mean(self, term: Term, dtype: DType, count: int) -> int:
        total, wide = self.total("sum", term, dtype, count), dtypes.widened(dtype)
        if count == 1:
            return total
        return self.builder.apply("divide", wide, total, self.builder.load(float(count), wide))

    def reduction(self, name: str, term: Term, named: str | None, count: int) -> Term:
        if name in ("any", "all"):
            name, named = "max" if name == "any" else "min", "bool"
        dtype = _total_dtype(name, term, named)
        if name == "mean":
            total = self.mean(term, dtype, count)
        else:
            total = self.total(name, term, dtype, count)
        return Term(self.builder.cast(total, dtype), dtype)

    def scan(self, name: str, term: Term, named: str | None, count: int) -> Term:
        operator = operators.SCAN_FUNCTIONS[name]
        dtype = _total_dtype(name, term, named)
        if name.startswith("log"):  # the logical ufuncs and logaddexp have few loops
            ufunc = name.removesuffix(".accumulate")
            dtype = self.loop(ufunc, [dtype, dtype])[-1]
            if named not in (None, dtype.name):
                raise ArgumentTypeError(f"{name} is not supported in {named}; leave dtype out")
        return Term(self.builder.cast(self.total(operator, term, dtype, count), dtype), dtype)

    def recurrence(self, gain: Term, term: Term, initial: Term, count: int) -> Term:
        """The terms set the results' type. A wider gain keeps its own, and the states have that."""
        every = dtypes.promote([gain.type, term.type, initial.type])
        own = dtypes.promote([term.type, initial.type])
        if dtypes.kind(every) != "f":
            raise ArgumentTypeError(
                f"recurrence is not supported on {every}; convert b to real floats with .astype()"
            )
        is_weak = isinstance(term.type, type) and isinstance(initial.type, type)
        dtype = every if is_weak or dtypes.kind(own) != "f" else own
        wide, state, cast = dtypes.widened(dtype), dtypes.widened(every), self.builder.cast
        a = cast(gain.position, state)
        b, first = (cast(x.position, wide) for x in (term, initial))
        if count == 1:
            states = self.builder.apply("fma", state, a, first, b)
        else:
            states = self.builder.add(Node(operators.RECURRENCE, wide, (a, b, first)))
        return Term(cast(states, dtype), dtype)

    def arg_reduction(self, name: str, term: Term, count: int, index: View) -> Term:
        dtype, builder = _total_dtype(name, term, None), self.builder
        if count == 1:
            return self.zeros_like(term, dtypes.INT64)
        value = builder.cast(self.convert(term, dtype), dtypes.widened(dtype))
        found = builder.add(Node(name, index.dtype, (value, builder.load(index, index.dtype))))
        return Term(builder.cast(found, dtypes.INT64), dtypes.INT64)

    def variance(self, name: str, term: Term, named: str | None, count: int, ddof: float) -> Term:
        """By the corrected two-pass formula, whose second term undoes the rounding of the mean."""
        own, dtype = _total_dtype(name, term, None), _total_dtype(name, term, named)
        if own.kind == "c" and dtype.kind != "c":
            raise ArgumentTypeError(
                f"{name} of {own} in {dtype} would drop the mean's imaginary part; leave dtype out"
            )
        dtype = dtype if named else dtypes.real_part(own)
        wide = dtypes.widened(dtypes.promote([term.type, dtype]))
        real, builder, apply = dtypes.real_part(wide), self.builder, self.builder.apply

        def dot(first: int, second: int) -> int:
            if wide == real:
                return apply("multiply", real, first, second)
            re, im = (
                [self.emit(part, real, z).position for z in (first, second)]
                for part in ("real", "imag")
            )
            return apply("add", real, apply("multiply", real, *re), apply("multiply", real, *im))

        gap = apply("subtract", wide, self.convert(term, wide), self.mean(term, wide, count))
        gaps = Term(gap, wide)
        squares = self.total("sum", Term(dot(gap, gap), real), real, count)
        excess = dot(self.total("sum", gaps, wide, count), self.mean(gaps, wide, count))
        excess = apply("fmin", real, excess, squares)  # which only rounding could make it pass
        is_finite = self.emit("isfinite", dtypes.BOOL, squares).position
        corrected = apply("subtract", real, squares, excess)
        squares = self.emit("where", real, is_finite, corrected, squares).position
        freedom = builder.load(float(count), dtypes.FLOAT64)
        if ddof:
            freedom = apply("subtract", dtypes.FLOAT64, freedom, builder.load(ddof, dtypes.FLOAT64))
            freedom = apply("maximum", dtypes.FLOAT64, freedom, builder.load(0.0, dtypes.FLOAT64))
        result = apply("divide", real, squares, freedom)
        result = apply("sqrt", real, result) if name == "std" else result
        return Term(builder.cast(result, dtype), dtype)

    def shaped_imag(self, term: Term) -> Term:
        dtype = dtypes.promote([term.type])
        return self.part("imag", term) if dtype.kind == "c" else self.zeros_like(term, dtype)

    def zeros_like(self, term: Term, dtype: DType) -> Term:
        """They still refer to `term`, since its shape says how many there are."""
        never, zero = self.builder.load(0.0, dtypes.BOOL), self.builder.load(0.0, dtype)
        return self.emit("where", dtype, never, self.builder.cast(term.position, dtype), zero)


def _total_dtype(name: str, term: Term, named: str | None) -> DType:
    """The dtype in which NumPy's reduction or scan `name` takes its terms."""
    operator = operators.SCAN_FUNCTIONS.get(name, name)
    dtype = dtypes.promote([term.type]) if named is None else dtypes.SUPPORTED[named]
    averages = name in ("mean", "var", "std")
    if dtypes.kind(dtype) in "biu":
        if averages and named is not None:
            raise ArgumentTypeError(f"{name} is not supported in {dtype}; use sum and divide it")
        if named is None and operator in ("sum", "prod", "cumsum", "cumprod"):
            return dtypes.UINT64 if dtype.kind == "u" else dtypes.INT64
        return dtypes.FLOAT64 if averages else dtype
    is_logical = name.startswith("logical")
    if dtype.kind == "c" and not (
        averages or is_logical or operator in ("sum", "cumsum", "cumprod")
    ):
        raise ArgumentTypeError(
            f"{name} is not supported on {dtype}; reduce .real, .imag or abs() instead"
        )
    return dtype
