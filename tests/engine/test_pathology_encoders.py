"""The published encoders, on random weights under their real key names.

Each expected feature is worked out here from the saved tensors, without timm.
"""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import as_transformers, tira
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional

from tira_engine import EmbedOptions, StatedRecipe, TiraError, embed, read_bag
from tira_engine.encoders.lookup import canonical_name, encoder_for, find_encoder
from tira_engine.encoders.network import TileNetwork, load_network
from tira_engine.encoders.registry import ENCODERS
from tira_engine.encoders.weights import file_at_hand

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALF = (0.5,) * 3, (0.5,) * 3
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
# Width, depth, heads, patch, fc1 rows, registers, position rows, LayerScale, color, features.
PUBLISHED = {
    "uni2": (1536, 24, 24, 14, 8192, 8, 256, True, IMAGENET, 1536),
    "conch": (768, 12, 12, 16, 3072, 0, 785, False, CLIP, 512),
    "virchow2": (1280, 32, 16, 14, 6832, 4, 261, True, IMAGENET, 2560),
    "midnight": (1536, 40, 24, 14, 8192, 0, 1370, True, HALF, 3072),
    "kaiko-vits16": (384, 12, 6, 16, 1536, 0, 197, False, HALF, 384),
    "phikon": (768, 12, 12, 16, 3072, 0, 197, False, IMAGENET, 768),
    "h-optimus-0": (1536, 40, 24, 14, 8192, 4, 256, True, OPTIMUS, 1536),
}
POOLER = {
    "attn_pool_contrast.query": (1, 512),
    "attn_pool_contrast.attn.q_proj_weight": (512, 512),
    "attn_pool_contrast.attn.k_proj_weight": (512, 768),
    "attn_pool_contrast.attn.v_proj_weight": (512, 768),
    "attn_pool_contrast.attn.in_proj_bias": (1536,),
}


def with_biases(weights):
    return {f"{key}.weight": shape for key, shape in weights.items()} | {
        f"{key}.bias": shape[:1] for key, shape in weights.items()
    }


POOLER |= with_biases(
    {
        "attn_pool_contrast.ln_q": (512,),
        "attn_pool_contrast.ln_k": (768,),
        "attn_pool_contrast.attn.out_proj": (512, 512),
        "ln_contrast": (512,),
    }
)


def trunk_shapes(name, depth=None):
    width, full_depth, _, patch, fc1, registers, positions, has_scale, *_ = PUBLISHED[name]
    hidden = fc1 if fc1 == 4 * width else fc1 // 2
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, positions, width)}
    shapes |= {"reg_token": (1, registers, width)} if registers else {}
    shapes |= with_biases({"patch_embed.proj": (width, 3, patch, patch), "norm": (width,)})
    layers = {"attn.qkv": (3 * width, width), "attn.proj": (width, width), "norm1": (width,)}
    layers |= {"mlp.fc1": (fc1, width), "mlp.fc2": (width, hidden), "norm2": (width,)}
    block = with_biases(layers) | (
        {"ls1.gamma": (width,), "ls2.gamma": (width,)} if has_scale else {}
    )
    return shapes | {
        f"blocks.{i}.{k}": s for i in range(depth or full_depth) for k, s in block.items()
    }


@pytest.mark.parametrize(
    ("name", "parameters", "tensors"),
    [
        ("uni2", 681_394_176, 343),
        ("conch", 87_567_104, 163),
        ("virchow2", 631_239_424, 455),
        # Without the mask token, and with the position table at 224 px.
        ("midnight", 1_136_480_768 - 1536 - (1370 - 257) * 1536, 566),
        ("kaiko-vits16", 21_665_664, 150),
        ("phikon", 85_798_656, 150),
        ("h-optimus-0", 1_134_774_272, 567),
    ],
)
def test_each_network_has_its_published_size_and_shapes(name, parameters, tensors):
    with torch.device("meta"):
        network = TileNetwork(ENCODERS[name])
    state = network.state_dict()
    assert (sum(t.numel() for t in state.values()), len(state)) == (parameters, tensors)
    expected = trunk_shapes(name) | ({"pos_embed": (1, 257, 1536)} if name == "midnight" else {})
    assert {key: t.shape for key, t in network.trunk.state_dict().items()} == expected


def random_weights(shapes):
    torch.manual_seed(0)
    return {key: torch.randn(shape) / np.prod(shape[1:]) ** 0.5 for key, shape in shapes.items()}


def save_as_published(name, folder):
    """One block of the encoder. Returns its record, and its tensors under timm's names."""
    spec = replace(ENCODERS[name], arguments={**ENCODERS[name].arguments, "depth": 1})
    state, path = random_weights(trunk_shapes(name, depth=1)), folder / spec.weights.filename
    saved = state
    if name == "conch":
        # Tokens this small make the two epsilons give different features.
        state |= {key: 0.003 * state[key] for key in ("norm.weight", "norm.bias")}
        pooler = random_weights(POOLER | {"proj_contrast": (512, 512)})
        saved = {f"trunk.{key}": tensor for key, tensor in state.items()} | pooler
        saved = {"state_dict": {f"module.visual.{key}": tensor for key, tensor in saved.items()}}
        saved["state_dict"]["module.logit_scale"] = torch.ones(())
        state |= pooler
    elif name == "midnight":
        saved = renamed(as_transformers(state), fc1="weights_in", fc2="weights_out")
    elif name == "phikon":
        blank = {f"blocks.0.ls{number}.gamma": torch.ones(1) for number in "12"}
        saved = {k: t for k, t in as_transformers(state | blank).items() if "lambda" not in k}
        names = {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
        saved = renamed(saved, norm1="layernorm_before", norm2="layernorm_after", **names)
        saved["pooler.dense.weight"] = torch.ones(768, 768)
    (save_file if path.suffix == ".safetensors" else torch.save)(saved, path)
    return spec, state


def renamed(saved, **names):
    for old, new in names.items():
        saved = {key.replace(old, new): tensor for key, tensor in saved.items()}
    return saved


def attend(q, k, v, heads):
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(0, 1) for part in (q, k, v))
    return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(0, 1).flatten(1)


def by_hand(name, state, rgb):
    width, _, heads, patch, fc1, registers, rows, _, (mean, std), _ = PUBLISHED[name]

    def layer(key, x):
        return x @ state[f"{key}.weight"].T + state[f"{key}.bias"]

    def norm(key, x, eps=1e-6):
        return functional.layer_norm(
            x, x.shape[-1:], state[f"{key}.weight"], state[f"{key}.bias"], eps
        )

    pixels = torch.tensor((rgb / 255 - mean) / std).permute(2, 0, 1).float()
    embed_weights = (state[f"patch_embed.proj.{part}"] for part in ("weight", "bias"))
    patches = functional.conv2d(pixels, *embed_weights, stride=patch).flatten(1).T
    places = state["pos_embed"][0]
    if rows == 1370:
        table = places[1:].T.reshape(1, width, 37, 37)
        places = torch.cat(
            [places[:1], functional.interpolate(table, 16, mode="bicubic")[0].flatten(1).T]
        )
    x = torch.cat([state["cls_token"][0], *state.get("reg_token", ()), patches])
    x[-len(places) :] += places
    mixed = attend(*layer("blocks.0.attn.qkv", norm("blocks.0.norm1", x)).chunk(3, -1), heads)
    x = x + state.get("blocks.0.ls1.gamma", 1) * layer("blocks.0.attn.proj", mixed)
    hidden = layer("blocks.0.mlp.fc1", norm("blocks.0.norm2", x))
    gate, value = hidden.chunk(2, -1)
    hidden = functional.gelu(hidden) if fc1 == 4 * width else functional.silu(gate) * value
    x = norm("norm", x + state.get("blocks.0.ls2.gamma", 1) * layer("blocks.0.mlp.fc2", hidden))
    if name == "conch":
        pool = "attn_pool_contrast"
        keys, query = (
            norm(f"{pool}.ln_k", x, 1e-5),
            norm(f"{pool}.ln_q", state[f"{pool}.query"], 1e-5),
        )
        inputs = zip(
            "qkv", (query, keys, keys), state[f"{pool}.attn.in_proj_bias"].chunk(3), strict=True
        )
        parts = [rows @ state[f"{pool}.attn.{p}_proj_weight"].T + bias for p, rows, bias in inputs]
        return norm("ln_contrast", layer(f"{pool}.attn.out_proj", attend(*parts, 8)), 1e-5)[0]
    return (
        torch.cat([x[0], x[1 + registers :].mean(0)]) if name in ("virchow2", "midnight") else x[0]
    )


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_encoder_computes_what_its_makers_define(name, scene, tmp_path, monkeypatch):
    """Covers the SiLU gate, colors, resizing, registers and CONCH's unprojected output."""
    spec, state = save_as_published(name, tmp_path)
    monkeypatch.setitem(ENCODERS, name, spec)
    (tmp_path / "tiles").mkdir()
    (image := Image.fromarray(scene[1500:1756, 1500:1756])).save(tmp_path / "tiles" / "a.png")
    options = EmbedOptions(mpp=0.5, tile_um=128, precision="exact", encoder_dir=tmp_path)
    bag = embed(tmp_path / "tiles", name, options)
    resize = (
        Image.Resampling.BICUBIC if name in ("conch", "virchow2") else Image.Resampling.BILINEAR
    )
    rgb = np.asarray(image.resize((448 if name == "conch" else 224,) * 2, resize))
    assert bag.features.shape == (1, PUBLISHED[name][-1])
    assert bag.features[0] == pytest.approx(by_hand(name, state, rgb).numpy(), abs=5e-4)
    assert (bag.recipe.tile_um, bag.recipe.revision[:7]) == (128, "sha256:")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("Code from a weight file ran.",)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda state: state | {"pos_embed": torch.ones(1, 785, 384)},
            r"its trunk.pos_embed is \(1, 785",
        ),
        (lambda state: {k: t for k, t in state.items() if k != "norm.bias"}, "no tensor for"),
        (lambda state: state | {"reg_token": torch.ones(1, 4, 384)}, "more tensors"),
        (lambda state: state | {"norm.bias": Trap()}, "holds no weights"),
    ],
)
def test_a_wrong_file_is_refused_before_any_tiling(slide, tmp_path, monkeypatch, change, cause):
    spec, state = save_as_published("kaiko-vits16", tmp_path)
    monkeypatch.setitem(ENCODERS, spec.name, spec)
    (tmp_path / "model.safetensors").unlink()
    torch.save(change(state), tmp_path / "vits16.pth")
    stages = []
    with pytest.raises(TiraError, match=f"is not the weight file of kaiko-vits16.*{cause}"):
        embed(slide, spec.name, EmbedOptions(encoder_dir=tmp_path), stages.append)
    assert "Finding tissue" not in {step.stage for step in stages}


def test_conch_1_5_is_refused_by_name(tmp_path):
    torch.save({"visual.attn_pool_contrast.to_q.weight": torch.ones(1)}, tmp_path / "w.bin")
    with pytest.raises(TiraError, match=r"CONCH v1\.5"):
        load_network(ENCODERS["conch"], tmp_path / "w.bin")


def test_other_weights_of_the_same_shapes_do_not_serve_a_model(tmp_path):
    _, state = save_as_published("kaiko-vits16", tmp_path)
    recipe = find_encoder("kaiko-vits16", 128, tmp_path).recipe
    assert encoder_for(recipe, tmp_path).tile_um == 128
    save_file({key: 2 * tensor for key, tensor in state.items()}, tmp_path / "model.safetensors")
    with pytest.raises(TiraError, match="revision is 'sha256:"):
        encoder_for(recipe, tmp_path)


def test_a_timm_model_is_built_and_fed_as_its_own_config_says(scene, tmp_path):
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3).eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    transform = {"input_size": [3, 96, 96], "mean": [0.7] * 3, "std": [0.2] * 3, "license": "mit"}
    config = {"architecture": "test_resnet", "pretrained_cfg": transform}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "a").mkdir()
    (image := Image.fromarray(scene[1500:1724, 1500:1724])).save(tmp_path / "a" / "a.png")
    options = ["--tile-folders", "--precision", "exact", "--encoder-dir", tmp_path]
    run = tira("embed", tmp_path / "a", "--encoder", "lab/net", "--out", tmp_path / "out", *options)
    assert "Licence: mit" in run.output
    pixels = torch.tensor((np.asarray(image.resize((96, 96))) / 255 - 0.7) / 0.2).permute(2, 0, 1)
    expected = model.forward_head(model.forward_features(pixels[None].float()), pre_logits=True)
    bag = read_bag(tmp_path / "out" / "a.h5")
    assert bag.features == pytest.approx(expected.detach().numpy(), abs=1e-4)
    assert encoder_for(bag.recipe, tmp_path).name == "timm:lab/net"


def test_encoders_go_by_their_usual_names_and_are_listed_with_licences():
    for name in ("resnet18.a1_in1k", "timm/resnet18.a1_in1k", "timm:resnet18"):
        assert canonical_name(name) == "timm:timm/resnet18.a1_in1k"
    assert canonical_name("hf-hub:MahmoodLab/UNI2-h") == canonical_name("UNI2") == "uni2"
    listed = tira("encoders").output
    assert all(
        spec.name in listed and spec.licence in listed for spec in map(ENCODERS.get, PUBLISHED)
    )


@pytest.mark.parametrize(
    ("ours", "spellings"),
    [
        ("h-optimus-0", ["h_optimus_0", "hoptimus0", "bioptimus/H-optimus-0"]),
        ("uni2", ["uni_v2", "UNI2-h", "uni2_h", "hf_hub:mahmoodlab/uni2-h"]),
        ("conch", ["conch_v1", "MahmoodLab/conch"]),
        ("midnight", ["Midnight-12k"]),
        ("dinov2-small", ["dinov2_small", "facebook/dinov2-small"]),
    ],
)
def test_other_tools_spellings_name_the_same_encoder(ours, spellings):
    for name in spellings:
        assert canonical_name(name) == StatedRecipe(name).encoder == ours


def test_a_namesake_of_an_encoder_is_not_taken_for_it():
    for name in ("uni", "uni_v1", "conch1_5", "conch_v15", "virchow", "phikon_v2", "h_optimus_1"):
        assert StatedRecipe(name).encoder == name


def test_weights_are_found_under_a_name_in_another_letter_case(tmp_path, monkeypatch):
    repo, source = tmp_path / "models--MahmoodLab--conch", ENCODERS["conch"].weights
    cached, own = (f / source.filename for f in (repo / "snapshots" / "abc", tmp_path / "conch"))
    for path in (cached, own, repo / "refs" / "main"):
        path.parent.mkdir(parents=True)
        path.write_text("abc")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.delenv("TIRA_ENCODER_DIR", raising=False)
    assert (file_at_hand(source), file_at_hand(source, tmp_path)) == (cached, own)


def test_weights_are_looked_for_before_anything_else_has_loaded_the_hubs_client():
    code = (
        "from tira_engine.encoders.weights import WeightFile, file_at_hand;"
        "assert file_at_hand(WeightFile('nobody/nothing', 'main', 'a')) is None"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
