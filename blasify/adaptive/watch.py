"""Sends each launch of one kernel to the original or to the rewrite, by its class of sizes."""

from collections.abc import Callable
from functools import cached_property, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from blasify import backends
from blasify.adaptive.decisions import ANY_SIZES, Decision, DecisionFile, Pin, reason_for
from blasify.adaptive.subject import Keywords, Subject
from blasify.adaptive.tallies import Form, Meter, Tally
from blasify.cache import Cache
from blasify.errors import ArgumentTypeError, CannotRewrite

if TYPE_CHECKING:
    from blasify.adaptive.sampling import Sampler
    from blasify.adaptive.serving import Lane, Server
    from blasify.adaptive.tuner import Tuner
    from blasify.lift.lowered import Lowered

_MOST_WATCHES, _MOST_KEYS = 4096, 4096
_TRUSTED_SECONDS = 0.005  # for which a grid stands for its class
_NEVER_SKIPS = Meter()
_PINNED = {
    "original": Decision("original", "it is pinned"),
    "rewrite": Decision("rewrite", "it is pinned"),
    "recorded": Decision("original", "it is pinned, and no decision is recorded"),
}


class Watch:
    """It is shared by the kernel objects of one source, since programs make them anew."""

    def __init__(self, name: str, pin: Pin) -> None:
        self.name, self.pin = name, pin
        # A launch whose grid is like this one's may lower its `skip`, and run the original.
        self.recent = _NEVER_SKIPS
        self.recorded, self.tallies = DecisionFile(), list[Tally]()
        self.sampler: Sampler | None = None
        self._tuner: Tuner | None = None
        self._forms: dict[tuple[type, ...], Form] = {}
        self._lanes: dict[Any, Lane] = {}  # by grid
        self._classes: dict[str, Tally] = {}
        self._is_open, self._has_rewrites = False, pin == "rewrite"

    def launch(
        self, subject: Subject, grid: Any, block: Any, args: Any, keywords: Keywords
    ) -> None:
        args = tuple(args)
        lane = self._lanes.get(grid) if self._lanes else None
        if lane is not None and lane(subject, grid, block, args, keywords):
            return
        form = self._forms.get(tuple(map(type, args)))
        if form is None:
            if subject.is_for_host(args):
                self._on_host(subject, grid, block, args, keywords)
                return
            args, keywords = subject.adapt(args, keywords)
            form = self._form(subject, args)
        try:
            key = form.key(grid, block, args)
            tally = form.tallies.get(key) or self._tally(form, key, args)
        except (TypeError, ValueError, AttributeError):  # the library says what is wrong
            subject.original(grid, block, args, keywords)
            return
        if tally.is_rewritten and not (tally.unserved and key in tally.unserved):
            meter = tally.rewrite
            if meter.skip > 0:
                if self.server.run(subject, tally, key, args, keywords):
                    meter.skip -= 1
                    return
            elif self._timed(
                meter,
                partial(self.server.run, subject, tally, key, args, keywords),
                subject,
                keywords,
            ):
                tally.count(meter, grid)
                self._open_lane(grid, self.server.lane(subject, tally, args))
                return
        meter = tally.original
        if meter.skip > 0:
            meter.skip -= 1
            subject.original(grid, block, args, keywords)
        else:
            launch = partial(subject.original, grid, block, args, keywords)
            self._timed(meter, launch, subject, keywords)
            tally.count(meter, grid)
            if self._tuner is not None:
                self._tuner.advance(subject, tally, (grid, block, args, keywords))
            if self._has_rewrites and grid not in self._lanes:
                self._open_lane(grid, _original_lane(form, key, tally, tuple(map(type, args))))
        meter.deadline = perf_counter() + _TRUSTED_SECONDS
        self.recent = _NEVER_SKIPS if self._has_rewrites else meter

    def _open_lane(self, grid: Any, lane: "Lane") -> None:
        if len(self._lanes) >= _MOST_KEYS:
            self._lanes.clear()
        self._lanes[grid] = lane

    def _timed(
        self, meter: Meter, launch: Callable[[], bool], subject: Subject, keywords: Keywords
    ) -> bool:
        if self.sampler is None:
            return launch()
        return self.sampler.time(meter, launch, subject.stream(keywords))

    def _open(self, subject: Subject) -> None:
        subject.open()
        try:
            from blasify.adaptive.sampling import Sampler
            from blasify.adaptive.tuner import Tuner
            from blasify.backends.cuda.stopwatch import current_card
        except ModuleNotFoundError as error:
            reason = str(backends.missing_gpu_extra(error))
            self.recorded.add(ANY_SIZES, Decision("original", reason))
        else:
            self.sampler = Sampler()
            if self.pin in ("auto", "recorded"):
                self.recorded = DecisionFile(f"{current_card()}\n{subject.key()}")
                self._has_rewrites = any(
                    x.choice == "rewrite" for x in self.recorded.entries.values()
                )
            self._tuner = Tuner(self, self.sampler) if self.pin == "auto" else None
        self._is_open = True

    def _form(self, subject: Subject, args: tuple[Any, ...]) -> Form:
        if not self._is_open:
            self._open(subject)
        types, forms = tuple(map(type, args)), self._forms
        return forms.get(types) or forms.setdefault(types, Form(args, self.recorded.data_positions))

    def _tally(self, form: Form, key: Any, args: tuple[Any, ...]) -> Tally:
        tally = self._classes.get(sizes := form.sizes(key[0], key[1], args))
        if tally is None:
            decision = self.recorded.find(sizes) or _PINNED.get(self.pin)
            made = Tally(sizes, form.example(key[0], key[1], args), decision)
            if (tally := self._classes.setdefault(sizes, made)) is made:
                self.tallies.append(made)
        if len(form.tallies) >= _MOST_KEYS:
            form.tallies.clear()
        form.tallies[key] = tally
        return tally

    @cached_property
    def server(self) -> "Server":
        """It imports the rewriter, which most kernels never need."""
        from blasify.adaptive.serving import Server

        return Server(self.pin)

    def decide(self, tally: Tally, decision: Decision, is_kept: bool) -> None:
        tally.decide(decision)
        if decision.choice == "rewrite":
            self._has_rewrites, self.recent = True, _NEVER_SKIPS
        self.recorded.add(tally.sizes, decision, is_kept)

    def give_up(self, decision: Decision, is_kept: bool) -> None:
        """For every class that has no decision, and those to come."""
        self.recorded.add(ANY_SIZES, decision, is_kept)
        for tally in self.tallies:
            if tally.decision is None:
                tally.decide(decision)

    def learn(self, lowered: "Lowered", tally: Tally, grid: Any, block: Any, args: Any) -> None:
        """Integers that are only data, such as a step counter, no longer part the classes."""
        positions = _data_positions(lowered, len(args))
        if not positions <= self.recorded.data_positions:
            self.recorded.data_positions |= positions
            tally.sizes = Form(args, self.recorded.data_positions).sizes(grid, block, args)
            self._classes[tally.sizes], self._forms = tally, {}

    def settle(
        self, subject: Subject, grid: Any, block: Any, args: Any, keywords: Keywords
    ) -> None:
        if subject.is_for_host(args):
            return
        args, keywords = subject.adapt(args, keywords)
        form = self._form(subject, args)
        tally = self._tally(form, form.key(grid, block, args), args)
        if self._tuner is not None:
            self._tuner.settle(subject, tally, (grid, block, args, keywords))

    def _on_host(
        self, subject: Subject, grid: Any, block: Any, args: Any, keywords: Keywords
    ) -> None:
        """The rewrite wherever there is one, since the interpreter is the slower by far."""
        from blasify.adaptive import host

        if not (isinstance(grid, tuple) and isinstance(block, tuple)):
            raise ArgumentTypeError(f"grid is {grid!r} and block is {block!r}; pass tuples")
        grid, block = (tuple(max(size, 1) for size in sizes) for sizes in (grid, block))  # as CuPy
        tally = self._tally(Form(args, ()), (grid, block), args)
        try:
            rewritten = self.server.rewritten(subject, fallback=True)
            launch = partial(host.launch, rewritten, tally, self.pin, grid, block, keywords)
            subject.lend(launch, rewritten, args, {**keywords, "is_on_host": True})
        except CannotRewrite as error:
            if not subject.simulate(args, keywords):
                raise
            tally.decide(Decision("original", reason_for(error)))
            tally.original.count(grid)

    def decisions(self) -> list[Decision]:
        if self.sampler is not None:
            self.sampler.collect()
        return [tally.summary() for tally in self.tallies]


def _original_lane(form: Form, key: Any, tally: Tally, types: tuple[type, ...]) -> "Lane":
    """Gives what runs the original for one key. Beside a rewritten class, a grid is no proof."""
    meter, key_of = tally.original, form.key

    def launch(subject: Subject, grid: Any, block: Any, args: Any, keywords: Keywords) -> bool:
        if meter.skip <= 0 or tally.is_rewritten or tuple(map(type, args)) != types:
            return False
        if key_of(grid, block, args) != key:
            return False
        meter.skip -= 1
        subject.original(grid, block, args, keywords)
        return True

    return launch


def _data_positions(lowered: "Lowered", count: int) -> frozenset[int]:
    """Of the first `count` arguments, those that no guard, loop or index depends on."""
    from blasify.lift.launch.slicing import data_variables

    loose = () if isinstance(lowered.kernel, CannotRewrite) else data_variables(lowered.kernel)
    return frozenset(
        position
        for position, parameter in enumerate(lowered.parameters[:count])
        if parameter.is_pointer or all(field.variable in loose for field in parameter.fields)
    )


WATCHES = Cache[Any, Watch](_MOST_WATCHES)


def shared(key: Any, name: str, pin: Pin) -> Watch:
    return WATCHES.get((key, pin)) or WATCHES.add((key, pin), Watch(name, pin))
