"""`steadyedge convert`: quantizes a trained network into a LiteRT model."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from cyclopts import Parameter, validators

from steadyedge.cli import options
from steadyedge.runtime.files import atomic_output_path, check_output_file
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import InputError
from steadyedge_convert.tensorflow_setup import initialize_tensorflow

Quantization = Literal["float32", "float16", "int8-weights", "integer"]
_DEFAULT_CLIP_DURATION_S = {"edge": 120.0, "paper": 10.0}


def run_convert(
    directory: Annotated[Path, Parameter(help="The output directory of `steadyedge train`.")],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The .tflite file to write.")],
    quantize: Annotated[
        Quantization | None, Parameter(help="Default: the smallest that increases shake by at most 2%.")
    ] = None,
    seconds: Annotated[
        float | None,
        Parameter(
            help="Duration of each of the six evaluation clips. Default: 120, or 10 for the `paper` preset.",
            validator=validators.Number(gte=1, lte=600),
        ),
    ] = None,
    rejects: Annotated[Path | None, Parameter(help="Directory for the models that are not selected.")] = None,
    force: options.ForceOption = False,
) -> None:
    """Convert a trained network to a LiteRT model.

    Quantization error in a recurrent planner causes jitter and drift, so each quantization is evaluated in
    closed loop on whole clips. One with over 2% more shake than float32 is rejected.
    """
    from steadyedge_convert.checkpoint import CHECKPOINT_FILENAME, read_checkpoint

    checkpoint = read_checkpoint(directory)
    config = checkpoint.config
    quantizations = [quantize] if quantize else get_args(Quantization)
    reject_paths = {name: rejects / f"{name}.tflite" for name in quantizations} if rejects else {}
    if rejects:
        rejects.mkdir(parents=True, exist_ok=True)
    for path in (output, *reject_paths.values()):
        check_output_file(path, force=force, input_paths=[directory / CHECKPOINT_FILENAME])
    if checkpoint.completed_step_count < config.step_count:
        emit_diagnostic(
            "checkpoint.incomplete",
            f"{directory}: only {checkpoint.completed_step_count} of {config.step_count} steps are complete.",
            completed_step_count=checkpoint.completed_step_count,
            step_count=config.step_count,
        )
    initialize_tensorflow()

    from steadyedge_convert.quantize import MAX_SHAKE_INCREASE, Quantizer
    from steadyedge_convert.trainer import load_network

    clip_duration_s = seconds or _DEFAULT_CLIP_DURATION_S[config.preset]
    quantizer = Quantizer(load_network(checkpoint), config.preset, clip_duration_s)
    print(f"{'Quantization':<14}{'Size, kB':>10}{'Step, ms':>10}{'Shake':>9}{'Added':>9}")
    candidates, accepted_candidates = [], []
    for name in dict.fromkeys(["float32", *quantizations]):
        candidate = quantizer.create_candidate(name)
        shake_increase = quantizer.compute_shake_increase(candidate)
        print(
            f"{name:<14}{len(candidate.file_bytes) / 1e3:>10.1f}{candidate.latency_s * 1e3:>10.3f}"
            f"{candidate.shake:>9.3f}{shake_increase:>+9.1%}",
            flush=True,
        )
        if name in quantizations:
            candidates.append(candidate)
            if shake_increase <= MAX_SHAKE_INCREASE:
                accepted_candidates.append(candidate)
    if not accepted_candidates:
        is_float_valid = quantizer.compute_shake_increase(quantizer.float32_candidate) == 0
        raise InputError(
            f"{output}: not written, because {quantize or 'every quantization'} gives non-finite outputs or "
            f"increases shake by over {MAX_SHAKE_INCREASE:.0%}. "
            + ("Omit --quantize." if is_float_valid else "Train the network again."),
            code="model.quantization_rejected",
        )
    selected = min(accepted_candidates, key=lambda candidate: len(candidate.file_bytes))
    for candidate in candidates:
        if target_path := output if candidate is selected else reject_paths.get(candidate.quantization):
            with atomic_output_path(target_path) as temporary_path:
                temporary_path.write_bytes(candidate.file_bytes)
    print(f"Wrote {output}, as {selected.quantization}.")
    optimizer_shake = quantizer.measure_optimizer_shake()
    print(
        f"Shake is in thousandths of the width. On the same clips the optimizer's is {optimizer_shake:.3f}."
    )
    if selected.shake > optimizer_shake:
        emit_diagnostic(
            "model.worse_than_optimizer",
            f"{output}: leaves more shake than the optimizer. Train for more steps before using it.",
            shake=selected.shake,
            optimizer_shake=optimizer_shake,
        )
