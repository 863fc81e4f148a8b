"""The machine code of one step of a network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npyolo.arrays import Pair
from npyolo.checks import suggestion
from npyolo.engine.replacing import function_for
from npyolo.predict.loaded import Loaded
from npyolo.profile.timing import prepare, step_does
from npyolo_kernels.cpu.compiling import listing
from npyolo_kernels.cpu.target import host_target
from npyolo_kernels.steps import Python, Step


def code_of(model: Loaded, size: Pair, name: str, target: str | None, is_llvm: bool) -> str:
    """The assembly or IR of the kernel that the target, or else this CPU, would choose for that step; or a user's."""
    if target is not None and target not in listing.NAMED:
        raise ValueError(f"target must be one of {', '.join(listing.NAMED)}, not {target!r}")
    chosen, prepared = listing.NAMED[target] if target else host_target(), prepare(model, size)
    assert prepared.plan
    step = _find(prepared.plan.steps, name)
    if not isinstance(step, Python):
        call = listing.call_for(step, chosen)
        family, title = listing.family_of(call), f"{step.name!r} runs {call.name} on {chosen.name}"
        code = listing.llvm_ir(family, chosen) if is_llvm else listing.assembly(family, chosen)
    else:
        op = next((op for op in model.network.ops if op.name == step.name), None)
        own: Any = op and function_for(op, model.runner.ops)
        if target or not hasattr(own, "inspect_asm"):
            raise ValueError(
                f"{step.name} is a Python function: only an @njit one of --ops has code, for this CPU alone"
            )
        prepared.compute(np.full((1, model.network.input.channels, *size), 0.45, np.float32))  # Now it knows its types.
        own.recompile()  # Numba shows no code that it has loaded from its cache.
        text = "\n".join((own.inspect_llvm() if is_llvm else own.inspect_asm()).values())
        code, title = text if is_llvm else listing.lines_of(text), f"{step.name!r} runs {own.__name__}"
    return f"; {title}\n{code}" if isinstance(code, str) else listing.marked(code, chosen, title)


def _find(steps: Sequence[Step], name: str) -> Step:
    """By its name, or else the first step that does the op or a part of the module with that path."""
    named = [step for step in steps if step.name == name]
    if found := named or [step for step in steps if step_does(step, name) or step.name.startswith(f"{name}.")]:
        return found[0]
    raise ValueError(f"there is no step {name!r}{suggestion(name, dict.fromkeys(step.name for step in steps))}")
