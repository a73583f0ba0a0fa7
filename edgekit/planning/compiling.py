"""Decides whether a vendor's compiler is asked here, and whether its output ships or the device compiles the model."""

from dataclasses import dataclass

from edgekit.bundle.common import BudgetTerm, BudgetUse
from edgekit.converters.base import Candidate
from edgekit.coverage.compilers import compiler_for, is_installed, why_unavailable
from edgekit.device_profiles import Profile
from edgekit.planning.budgets import estimate_package
from edgekit.planning.request import CheckRequest, ConvertRequest
from edgekit.targets.description import VendorCompiler
from edgekit.tensors import size_text


@dataclass(frozen=True)
class CompilePlan:
    request: CheckRequest | ConvertRequest
    candidate: Candidate
    profile: Profile

    @property
    def compiler(self) -> VendorCompiler | None:
        """The route's, if it is to be asked."""
        return None if self.request.rules_only or self.why_not_asked else compiler_for(self.candidate)

    @property
    def why_not_asked(self) -> str | None:
        """Only of a compiler that the route has, and that the user has not shut out."""
        compiler = None if self.request.rules_only else compiler_for(self.candidate)
        return why_unavailable(compiler, self.candidate) if compiler else None

    @property
    def replaces_model(self) -> bool:
        """The accelerator runs only the compiler's output, so that ships in place of the model."""
        return bool(self.compiler and self.compiler.output_required)

    def precompiles(self, model: BudgetTerm) -> bool:
        """Compiling on the device is preferred where it fits, since that ties the model to no one chip or release."""
        if not self.compiler or not self.compiler.output_file:
            return False
        if self.replaces_model or self.request.precompile is not None:
            return self.replaces_model or bool(self.request.precompile)
        return bool(self._estimate(model, precompiled=False).excess and self._saved_bytes)

    def describe_choice(self, package: BudgetUse, precompiled: bool) -> str | None:
        """Which of the two ways a build took, and why. `package` is that build's."""
        if self.request.precompile and not precompiled:
            why = "`--rules-only` asks no compiler" if self.request.rules_only else "no installed compiler makes a file"
            return f"nothing was precompiled: {why} for {self.candidate}"
        if not self._saved_bytes:
            return None
        saved = size_text(self._saved_bytes)
        if precompiled:
            why = "as asked" if self.request.precompile else "since compiling on the phone is over the package budget"
            other = "other chips and phones before Android 12 fall back from the NPU"
            return f"the model is precompiled for this one chip, {why}: that saves {saved} of libraries, but {other}"
        if package.excess:
            return None
        why = "as asked" if self.request.precompile is False else "since that fits the package budget"
        how = "`--precompile`" if self.compiler else "precompiling"
        return (
            f"the phone compiles the model, {why}, so it serves every chip of its NPU's generation; "
            f"{how} would save {saved} of libraries, and add a second copy of the weights"
        )

    def hint_to_precompile(self, package: BudgetUse) -> str | None:
        """For a build over the budget that cannot be precompiled as things are, and would probably fit if it were."""
        compiler, model = compiler_for(self.candidate), package.terms[0]
        if not compiler or not package.excess or not self._saved_bytes or self.precompiles(model):
            return None
        alone = self._estimate(model, precompiled=False)
        rest = package.used_bytes - alone.used_bytes  # such as a task's other models
        both = model.model_copy(update={"bytes": 2 * ((model.bytes or 0) + rest)})  # a compiled file is about as large
        if (smaller := self._estimate(both, precompiled=True)).excess:
            return None
        steps = ["drop `--rules-only`"] * self.request.rules_only
        steps += ["drop `--no-precompile`"] * (self.request.precompile is False)
        if reason := why_unavailable(compiler, self.candidate):
            lacks_extra = f"`{compiler.extra}`" in reason and not is_installed(compiler.package)
            steps.append(f"install edgekit's extra `{compiler.extra}`" if lacks_extra else f"mend this: {reason}")
        steps += ["pass `--precompile`"] * (not alone.excess)
        return f"precompiled, the package would be about {size_text(smaller.used_bytes)}, so {' and '.join(steps)}"

    @property
    def _saved_bytes(self) -> int:
        """The libraries that a precompiled model does without, on a route that has a compiler to make one."""
        if not (compiler := compiler_for(self.candidate)) or not compiler.output_file:
            return 0
        nothing = BudgetTerm(name="model", bytes=0, basis="predicted")
        return self._estimate(nothing, precompiled=False).used_bytes - self._estimate(nothing, True).used_bytes

    def _estimate(self, model: BudgetTerm, precompiled: bool) -> BudgetUse:
        return estimate_package(model, self.candidate, self.profile, precompiled)
