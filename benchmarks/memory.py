"""The memory figure against the measured peak of live tensors, on library models in both modes.

Usage: python benchmarks/memory.py [word ...]    (only the models whose text has one of the words)
       python benchmarks/memory.py pick          (the time that `pick` takes)
Needs torchvision, timm, transformers, monai and diffusers. Nothing is downloaded.
"""

import sys
import time
from pathlib import Path
from statistics import median

import diffusers
import monai.networks.nets as monai
import timm
import torch
import torchvision.models as vision
import transformers

from sizesolver import pick, summary
from sizesolver.engine.quantities import bytes_text

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.live_tensors import measured_peak

IMAGES = torch.rand(4, 3, 224, 224)
VOLUME = torch.rand(1, 1, 64, 64, 64)
TOKENS = torch.ones(4, 256, dtype=torch.long)
SMALL = {"num_hidden_layers": 3, "hidden_size": 256, "num_attention_heads": 4, "vocab_size": 4000}
PAIRED = {"d_model": 256, "vocab_size": 4000}


def from_transformers(kind: str, **settings: object) -> torch.nn.Module:
    model = getattr(transformers, kind)
    return model(model.config_class(**settings))


def models() -> dict[str, tuple]:
    """By name: a function that builds it, its inputs, and its keyword arguments."""
    found: dict[str, tuple] = {}

    def add(name: str, build: object, *inputs: object, **kwargs: object) -> None:
        found[name] = build, inputs, kwargs

    for name in (
        *("resnet50", "densenet121", "mobilenet_v3_large", "efficientnet_b0", "convnext_tiny"),
        *("swin_t", "vit_b_32", "alexnet", "shufflenet_v2_x1_0"),
    ):
        add(f"torchvision {name}", vision.get_model_builder(name), IMAGES)
    add("torchvision r3d_18", vision.video.r3d_18, torch.rand(1, 3, 8, 112, 112))
    add(
        "torchvision deeplabv3_mobilenet_v3_large",
        lambda: vision.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None),
        IMAGES,
    )
    for name in (
        *("vit_tiny_patch16_224", "regnety_008", "mixer_s16_224", "maxvit_tiny_rw_224"),
        *("hrnet_w18_small", "poolformer_s12", "nf_resnet26"),
    ):
        add(f"timm {name}", lambda name=name: timm.create_model(name), IMAGES)
    for kind in ("BertForMaskedLM", "GPT2LMHeadModel", "LlamaForCausalLM"):
        add(
            f"transformers {kind}",
            lambda kind=kind: from_transformers(
                kind, intermediate_size=1024, use_cache=False, **SMALL
            ),
            TOKENS,
            attention_mask=TOKENS.clone(),
        )
    add(
        "transformers T5ForConditionalGeneration",
        lambda: from_transformers(
            "T5ForConditionalGeneration", num_layers=2, d_ff=1024, use_cache=False, **PAIRED
        ),
        TOKENS,
        decoder_input_ids=TOKENS[:, :64].clone(),
    )
    add(
        "transformers Wav2Vec2Model",
        lambda: from_transformers("Wav2Vec2Model", layerdrop=0.0, mask_time_prob=0.0, **SMALL),
        torch.rand(2, 32_000),
    )
    add(
        "transformers SegformerForSemanticSegmentation",
        lambda: from_transformers("SegformerForSemanticSegmentation"),
        IMAGES,
    )
    add("monai UNet", lambda: monai.UNet(3, 1, 2, (16, 32, 64), (2, 2), num_res_units=2), VOLUME)
    add("monai SegResNet", monai.SegResNet, VOLUME)
    add("monai BasicUNet", lambda: monai.BasicUNet(features=(16, 16, 32, 64, 128, 16)), VOLUME)
    add("monai SwinUNETR", lambda: monai.SwinUNETR(1, 2, feature_size=12), VOLUME)
    add(
        "diffusers UNet2DModel",
        lambda: diffusers.UNet2DModel(block_out_channels=(32, 64, 64, 128)),
        torch.rand(2, 3, 64, 64),
        10,
    )
    add("diffusers AutoencoderKL", diffusers.AutoencoderKL, torch.rand(2, 3, 64, 64))
    return found


def main(words: list[str]) -> None:
    ratios: dict[str, list[tuple[float, float]]] = {"eval": [], "train": []}
    print("| model | mode | figure | / live tensors | / with workspaces | seconds |")
    for name, (build, inputs, kwargs) in models().items():
        if words and not any(word in name for word in words):
            continue
        torch.manual_seed(0)
        model = build()
        for mode, found in ratios.items():
            model.train(mode == "train")
            start = time.perf_counter()
            result = summary(model, *inputs, kwargs=kwargs)
            seconds = time.perf_counter() - start
            if result.memory is None:
                print(f"| {name} | {mode} | none: {result.failure or result.notes} |")
                continue
            peak = measured_peak(model, *inputs, **kwargs)
            found.append((result.memory / peak.tensors, result.memory / peak.with_workspaces))
            ran = " (a real run)" * any("for memory" in note for note in result.notes)
            cells = [bytes_text(result.memory) + ran, *(f"{r:.3f}" for r in found[-1])]
            print(f"| {name} | {mode} | {' | '.join(cells)} | {seconds:.2f} |", flush=True)
    for mode, found in ratios.items():
        for place, kind in enumerate(("live tensors", "with workspaces") if found else ()):
            values = [pair[place] for pair in found]
            spread = f"{min(values):.3f} to {max(values):.3f}"
            print(f"{mode}, {len(found)} models, {kind}: {spread}, median {median(values):.3f}")


def time_pick() -> None:
    """CPU time of the first call on each model."""
    for model in (
        monai.DynUNet(3, 1, 2, [3] * 5, [1, 2, 2, 2, 2], [2] * 4),
        monai.SegResNet(),
        monai.UNet(3, 1, 2, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2),
        monai.BasicUNet(),
    ):
        start = time.process_time()
        picks = pick(model, "2,1,D,H,W", memory="16GB", train=True)
        print(f"{type(model).__name__}: {time.process_time() - start:.2f} s, {picks[0].size}")


if __name__ == "__main__":
    if sys.argv[1:] == ["pick"]:
        time_pick()
    else:
        main(sys.argv[1:])
