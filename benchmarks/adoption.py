"""Counts the kernel files of HipKittens and AMD-benchmarking-harness that examples/adopt/ shows how to call.

    python benchmarks/adoption.py HIPKITTENS HIPKITTENS_CDNA3 AMD_BENCHMARKING_HARNESS [--build]

The arguments are checkouts, which are only read. A file counts if the binding that is read from its source
takes the very call of an example: the entry, and the arguments by number and by name. Nothing is run.
With --build, each example is also compiled for its arch, in a copy of its checkout.
"""

import argparse
import ast
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

from flopwatch.backends import get_backend
from flopwatch.build import Recipe, build_all
from flopwatch.build.dynamic_lds import COMMENT
from flopwatch.ops.selection import default_shapes
from flopwatch.variants.discovery import discover

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/adopt"
SUFFIXES = (".cpp", ".cu", ".hip", ".py")
# What the bindings call the operations' tensors, in lower case.
SPELLINGS = {
    **{"qg": "q", "kg": "k", "vg": "v", "og": "o", "l_vec": "lse", "dog": "do", "dkg": "dk", "dvg": "dv"},
    **{"dqg": "dq_sums", "dqg_in": "dq_sums", "dqg_out": "dq", "delta_vec": "delta"},
    **{"o_resid": "residual_out", "norm_weight": "weight", "norm_bias": "bias"},
}
SCALARS = ("alpha", "beta", "eps")
# The same binding as the forward example's, under another name: only `module` and `entry` differ.
ENTRIES = {"dispatch_fwd": "dispatch_micro"}


def kernel_files(checkout):
    for path in sorted(checkout.rglob("*")):
        parts = path.relative_to(checkout).parts
        if path.suffix in SUFFIXES and path.is_file() and not {"include", "tests", ".git"} & set(parts):
            text = path.read_text(errors="replace")
            is_program = "int main(" in text and "cublas" not in text  # A library's timer has no kernel.
            if "triton.jit" in text if path.suffix == ".py" else "__global__" in text or is_program:
                yield path, text if path.suffix == ".py" else COMMENT.sub(" ", text)


def bindings(path, text):
    """Each function that the file offers, with its parameters and how many of them are required."""
    if path.suffix == ".py":
        functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
        return {
            f.name: ([each.arg for each in f.args.args], len(f.args.args) - len(f.args.defaults))
            for f in functions
            if not f.decorator_list
        }
    bound = re.findall(r'bind_function<.*?>\(\s*m,\s*"(\w+)"\s*,(.*?)\);', text, re.DOTALL)
    bare = re.findall(r'extern "C"\s+__global__[^{]*?(\w+)\s*\(([^()]*)\)\s*\{', text)
    found = {ENTRIES.get(name, name): re.findall(r"(\w+)\s*(?:,|$)", rest) for name, rest in bound + bare}
    return {name: (parameters, len(parameters)) for name, parameters in found.items()}


def first_shape(variant):
    shapes = variant.shapes or default_shapes(variant.operation, variant.manifest.backend)
    return next(shape for shape in shapes if not variant.refusal(shape))


def calls(variant):
    """The arguments of each function that an example calls: by its manifest, or in its adapter."""
    manifest = variant.manifest
    if manifest.adapter:
        nodes = ast.walk(ast.parse((variant.folder / manifest.adapter).read_text()))
        return {n.func.attr: [each.id for each in n.args] for n in nodes if isinstance(n, ast.Call)}
    problem, operation = variant.problem(first_shape(variant)), variant.operation
    tensors = [spec.name for spec in (*operation.inputs(problem), *operation.outputs(problem))]
    return {manifest.entry: manifest.args or tensors}


def takes(parameters, required, arguments):
    def fits(place, parameter, argument):
        name = SPELLINGS.get(parameter.lower(), parameter.lower())
        if argument == "None":
            return place >= required
        return (
            name in SCALARS
            if isinstance(argument, float)
            else argument == name or (name, argument) == ("o", "y")
        )

    pairs = enumerate(zip(parameters, arguments, strict=False))
    return required <= len(arguments) <= len(parameters) and all(fits(place, *pair) for place, pair in pairs)


def reason(path, text, offered):
    if path.suffix == ".py":
        return "Triton: it needs an adapter or an operation of its own, and there is no example"
    if offered:
        return "a probe of LDS, layouts or timing, which computes no operation"
    return "a program with main, or its kernel, which takes a struct: `flopwatch build` gives its registers"


def adopted(checkout, examples, copy):
    """The examples' variants, in a copy of the checkout."""
    shutil.copytree(checkout, copy, symlinks=True, ignore=shutil.ignore_patterns(".git"))
    shutil.copytree(examples, copy, dirs_exist_ok=True)
    catalogue = discover(copy, copy)
    assert not catalogue.problems, catalogue.problems
    return catalogue.variants


def count(checkouts, variants):
    examples = {each.name: calls(each) for each in variants if not each.manifest.build_only}
    callable_as, others, seen = defaultdict(list), defaultdict(list), set()
    for checkout in checkouts:
        for path, text in kernel_files(checkout):
            if path.suffix == ".py" and path.relative_to(checkout) in seen:
                continue  # Both branches have the Triton baselines.
            seen.add(path.relative_to(checkout))
            offered = bindings(path, text)
            for its_calls in examples.values():
                shared = its_calls.keys() & offered.keys()
                if shared and all(takes(*offered[name], its_calls[name]) for name in shared):
                    call = "; ".join(
                        f"{name}({', '.join(map(str, its_calls[name]))})" for name in sorted(shared)
                    )
                    callable_as[call].append(path)
                    break
            else:
                others[reason(path, text, offered)].append(path)
    for call, paths in callable_as.items():
        print(f"{len(paths):4}  {call}")
    yes, no = (sum(map(len, group.values())) for group in (callable_as, others))
    print(f"{yes} of {yes + no} files can be called. The others:")
    for why, paths in others.items():
        print(f"{len(paths):4}  {why}", *(f"        {path}" for path in paths), sep="\n")


def build(variants):
    """One variant of each manifest, one at a time."""
    for variant in {each.folder: each for each in variants}.values():
        arch = (variant.manifest.archs or ["gfx942"])[0]
        (artifact,) = build_all(
            [Recipe.of(variant, arch, first_shape(variant))], get_backend("rocm")
        ).values()
        registers = ", ".join(
            f"{kernel.vgprs} VGPRs and {kernel.spills} spills" for kernel in artifact.kernels
        )
        print(f"{variant.name} for {arch}: {artifact.status}: {artifact.reason or registers}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("hipkittens", "cdna3", "harness"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--build", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        variants = [
            variant
            for checkout, name in (
                (given.hipkittens, "HipKittens"),
                (given.harness, "AMD-benchmarking-harness"),
            )
            for variant in adopted(checkout, EXAMPLES / name, Path(scratch).resolve() / name)
        ]
        count([given.hipkittens, given.cdna3, given.harness], variants)
        if given.build:
            build(variants)


if __name__ == "__main__":
    main()
