"""Generates with transformers' causal architectures: `python tests/generation/sweep.py [KIND...]`.

An architecture counts if transformers itself generates with it at toy size. It is right if its
greedy tokens are transformers' own, and its logits are within 1e-3 of theirs, for a prompt alone
and for a batch of two lengths. The prompts take two chunks, and are longer than a sliding window.
"""

import multiprocessing
import sys
import warnings
from collections import Counter

import torch
import transformers
from toys import WINDOW, prompts, toy
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import ttweave
import ttweave.integrations.generation.compiling  # before the forks

NEW = {"max_new_tokens": 2 * WINDOW}
LOGITS = {"output_logits": True, "return_dict_in_generate": True}
CASES = [prompts(13), prompts(13, 6)]


def judge(model, case, expected):
    generator = ttweave.TextGenerator(
        model, batch_size=len(case["input_ids"]), context=64, chunk=WINDOW
    )
    if not torch.equal(generator.generate(**case, **NEW), expected.sequences):
        return "its tokens differ"
    ours, theirs = (
        torch.stack(x.logits) for x in (generator.generate(**case, **NEW, **LOGITS), expected)
    )
    error = ((ours - theirs).abs().max() / theirs.clamp(min=0).max()).item()
    return None if error < 1e-3 else f"its logits differ by {error:.1e}"


def trial(kind):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    try:
        model = toy(kind)
        expected = [model.generate(**case, **NEW, **LOGITS) for case in CASES]
        assert all(torch.stack(each.logits).isfinite().all() for each in expected), "not finite"
    except Exception as error:
        return "not counted", repr(error)
    for case, each in zip(CASES, expected, strict=True):
        rows = f"{len(case['input_ids'])} rows"
        try:
            if fault := judge(model, case, each):
                return "WRONG", f"{rows}: {fault}"
        except ttweave.CompileError as error:
            return "refused", f"{rows}: {error}"
        except Exception as error:
            return "CRASHED", f"{rows}: {error!r}"
    return "right", ""


if __name__ == "__main__":
    tally = Counter()
    for kind in sys.argv[1:] or sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            verdict, reason = pool.apply_async(trial, (kind,)).get(600)
        print(f"{kind}: {verdict} {' '.join(reason.split())[:330]}", flush=True)
        tally[verdict] += 1
    counted = tally.total() - tally["not counted"]
    print(f"{tally['right']} of {counted} right, {dict(tally)}")
    sys.exit(tally["right"] < 0.9 * counted or tally["WRONG"] + tally["CRASHED"] > 0)
