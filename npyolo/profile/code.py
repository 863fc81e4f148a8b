"""The machine code of one step of a network."""

from collections.abc import Sequence

from npyolo.arrays import Pair
from npyolo.checks import suggestion
from npyolo.predict.loaded import Loaded
from npyolo.profile.timing import prepare, step_does
from npyolo_kernels.cpu.compiling import listing
from npyolo_kernels.cpu.target import host_target
from npyolo_kernels.steps import Python, Step


def code_of(model: Loaded, size: Pair, name: str, target: str | None, is_llvm: bool) -> str:
    """The assembly or IR of the kernel that the target, or else this CPU, would choose for that step."""
    if target is not None and target not in listing.NAMED:
        raise ValueError(f"target must be one of {', '.join(listing.NAMED)}, not {target!r}")
    chosen, plan = listing.NAMED[target] if target else host_target(), prepare(model, size).plan
    assert plan
    step = _find(plan.steps, name)
    if isinstance(step, Python):
        raise ValueError(f"{step.name} is a Python function: for one that Numba compiles, call its inspect_asm()")
    call = listing.call_for(step, chosen)
    family, title = listing.family_of(call), f"{step.name!r} runs {call.name} on {chosen.name}"
    return listing.llvm_ir(family, chosen, title) if is_llvm else listing.marked(family, chosen, title)


def _find(steps: Sequence[Step], name: str) -> Step:
    """By its name, or else the first step that does the op or a part of the module with that path."""
    named = [step for step in steps if step.name == name]
    if found := named or [step for step in steps if step_does(step, name) or step.name.startswith(f"{name}.")]:
        return found[0]
    raise ValueError(f"there is no step {name!r}{suggestion(name, dict.fromkeys(step.name for step in steps))}")
