"""Public commits that changed speed, each with a call that shows it and the lines that did it.

They were chosen by their messages and diffs, before any was explained. The lines, which are those
of the commit's own files, are model-labelled from the diff.
"""

from typing import NamedTuple


class Commit(NamedTuple):
    project: str
    hash: str
    setup: str
    call: str
    hunks: dict[str, tuple[int, ...]]  # first and last lines, in twos


_NX = "import networkx as nx; G = nx."
_VERSIONS = "texts = [f'{i}.{i % 7}.{i % 3}' for i in range(200)]"
_VERSION = f"from packaging.version import Version; {_VERSIONS}"
_IMAGE = "import torch, kornia; torch.manual_seed(0); x = torch.rand(4, 3, 128, 128)"

# fmt: off
COMMITS = [
    Commit("networkx", "802c0a2d8", f"{_NX}gnm_random_graph(3000, 900, 0, directed=True)",
           "nx.pagerank(G, tol=1e-12, max_iter=900)", {"pagerank_alg.py": (493, 496)}),
    Commit("networkx", "2573bd3b7", f"{_NX}DiGraph([(i, i) for i in range(999)] + [(998, 1)])",
           "nx.is_regular(G)", {"regular.py": (41, 44)}),
    Commit("networkx", "3d0bb212f", f"{_NX}complete_graph(200); G.add_node(-1); "
           "G = nx.compose(nx.empty_graph([-1]), G)",
           "list(nx.connected_components(G))", {"connected.py": (68, 68)}),
    Commit("networkx", "2b2065201", f"{_NX}gnp_random_graph(120, 0.2, 0)",
           "nx.number_of_cliques(G)", {"clique.py": (587, 598)}),
    Commit("networkx", "0a643aaf5", f"{_NX}gnp_random_graph(40, 0.2, 0)",
           "len(nx.laplacian_centrality(G))", {"laplacian.py": (125, 125, 140, 140)}),
    Commit("networkx", "f750ce5ba", f"{_NX}tournament.random_tournament(14, 0)",
           "nx.tournament.is_reachable(G, 0, 13)", {"tournament.py": (330, 348)}),
    Commit("networkx", "7c0a99877", f"{_NX}gnp_random_graph(50, 0.2, 0)",
           "nx.square_clustering(G)", {"cluster.py": (530, 590)}),
    Commit("packaging", "ee13ba2c", _VERSION,
           "len([Version(text) for text in texts])", {"version.py": (382, 395)}),
    Commit("packaging", "9627a882", "from packaging.utils import canonicalize_name as f",
           "[f(f'Some_Package.Name{i}') for i in range(200)]", {"utils.py": (47, 48)}),
    Commit("packaging", "716beb1c", _VERSION,
           "[hash(Version(text)) > 0 for text in texts] and 0", {"version.py": (673, 687)}),
    Commit("packaging", "00e4d003", "from packaging.requirements import Requirement",
           "Requirement('name[extra]>=1.0,<2').name", {"_tokenizer.py": (39, 105)}),
    Commit("packaging", "5037c932",
           f"from packaging.utils import canonicalize_version; {_VERSIONS}",
           "list(map(canonicalize_version, texts))",
           {"utils.py": (81, 84), "version.py": (453, 463)}),
    Commit("packaging", "cf100d20", "from packaging.markers import Marker; "
           "marker = Marker('python_version > \"3\"')",
           "marker.evaluate()", {"markers.py": (331, 370)}),
    Commit("kornia", "5877e7c68", f"{_IMAGE}[:1]; noise = torch.rand(1, 2, 128, 128)",
           "kornia.geometry.elastic_transform2d(x, noise)", {"elastic_transform.py": (109, 111)}),
    Commit("kornia", "f6339e01e", _IMAGE,
           "kornia.color.rgb_to_xyz(x)", {"xyz.py": (45, 60, 95, 140)}),
    Commit("kornia", "c670e2ab3", _IMAGE,
           "kornia.color.rgb_to_hsv(x)", {"hsv.py": (56, 57, 70, 75)}),
    Commit("kornia", "caa1f9a2b", _IMAGE,
           "kornia.color.hsv_to_rgb(x)", {"hsv.py": (115, 132)}),
    Commit("optax", "0d67475c", "import jax; from optax.contrib import _muon; "
           "x, c = jax.numpy.eye(256), jax.numpy.array([3.4445, -4.775, 2.0315]); "
           "f = jax.jit(lambda x: _muon.orthogonalize_via_newton_schulz(x, c))",
           "f(x)", {"_muon.py": (349, 351)}),
    Commit("xarray", "b8bfeca32", "import xarray as xr; "
           "data = xr.Dataset(coords={'x': range(200), 'y': range(200)})",
           "len(data.coords.to_index())", {"coordinates.py": (195, 199)}),
    Commit("tensordict", "24307f874", "import torch; from tensordict import TensorDict; "
           "source = {str(i): torch.zeros(3) for i in range(50)}",
           "TensorDict(source, [3]).batch_size", {"_td.py": (309, 324)}),
]
_K = "kornia.geometry"
FRESH = [  # --tests had not been run on these when they were chosen
    Commit("kornia", "35e5aa048", f"{_IMAGE}[:1]; sigma = torch.ones(1, 2)",
           "kornia.filters.gaussian_blur2d(x, 5, sigma)", {"gaussian.py": (104, 108)}),
    Commit("kornia", "0c797db65", f"{_IMAGE}; v = torch.rand(32) + 2",
           f"{_K}.bbox.bbox_generator(v, v, v, v)", {"bbox.py": (376, 393)}),
    Commit("kornia", "44c44b05b", _IMAGE,
           "kornia.enhance.equalize(x)", {"adjust.py": (909, 1043)}),
    Commit("kornia", "f9184c5e2", f"{_IMAGE}; v = torch.rand(16) * 50 + 2; "
           f"boxes = {_K}.bbox.bbox_generator(v, v, v, v)",
           f"{_K}.bbox.bbox_to_mask(boxes, 128, 128)", {"bbox.py": (238, 243)}),
    Commit("kornia", "1b2d6664d", f"{_IMAGE}; f = kornia.augmentation.RandomErasing(p=1)",
           "f(x)", {"erasing.py": (96, 124)}),
    Commit("kornia", "f80e2c0f9", f"{_IMAGE}; f = kornia.augmentation.RandomGaussianNoise(p=1)",
           "f(x)", {"gaussian_noise.py": (74, 81)}),
    Commit("kornia", "922507989", f"{_IMAGE}; f = kornia.augmentation.RandomChannelShuffle(p=1)",
           "f(x)", {"channel_shuffle.py": (66, 70)}),
    Commit("kornia", "079380646", f"{_IMAGE}; bits = torch.tensor([3, 4, 5, 6])",
           "kornia.enhance.posterize(x, bits)", {"adjust.py": (811, 829)}),
    Commit("kornia", "78496b7be", f"{_IMAGE}[:, :1]; camera = torch.eye(3).repeat(4, 1, 1)",
           f"{_K}.depth.depth_to_normals(x, camera)",
           {"depth.py": (137, 232), "conversions.py": (1302, 1306)}),
    Commit("kornia", "bf0f8a187", _IMAGE,
           "kornia.color.rgb_to_grayscale(x)", {"gray.py": (99, 109)}),
    Commit("kornia", "d4347d3f2", _IMAGE,
           "kornia.filters.unsharp_mask(x, (5, 5), (1.5, 1.5))", {"unsharp.py": (54, 54)}),
    Commit("kornia", "2b6d466bc", f"{_IMAGE}; mean = torch.rand(4, 17, 2)",
           f"{_K}.subpix.render_gaussian2d(mean, mean + 1, (64, 64))", {"dsnt.py": (120, 180)}),
    Commit("kornia", "d27a9b7ed", _IMAGE,
           "kornia.color.rgb_to_yuv(x)", {"yuv.py": (54, 250), "utils.py": (20, 69)}),
    Commit("packaging", "d2ac6ba3", "from packaging.utils import parse_wheel_filename as f",
           "f('numpy-2.0.0-cp311-cp311-manylinux_2_17_x86_64.whl')", {"utils.py": (224, 224)}),
    Commit("packaging", "1676a10c", f"{_VERSION}; versions = list(map(Version, texts))",
           "set(versions)", {"version.py": (559, 572)}),
    Commit("packaging", "e3af78f1", f"from packaging.specifiers import Specifier; {_VERSIONS}; "
           "specifier = Specifier('==1.*')",
           "list(specifier.filter(texts))", {"specifiers.py": (488, 520, 841, 860)}),
    Commit("packaging", "659955c8", f"{_VERSION}; versions = list(map(Version, texts))",
           "sorted(versions[::2] + versions[1::2])", {"version.py": (551, 720)}),
    Commit("packaging", "1529771b", "from packaging.tags import parse_tag",
           "parse_tag('py2.py3-none-any')", {"tags.py": (237, 254)}),
    Commit("tomlkit", "9ac3f98", "import tomlkit; "
           "document = tomlkit.parse(''.join(f'[t{i}]\\na = 1\\nb = 2\\n' for i in range(50)))",
           "document.unwrap()", {"container.py": (64, 77), "items.py": (1750, 1754)}),
    Commit("optax", "d2763036", "import jax, optax; tree = [jax.numpy.ones(256)] * 50; "
           "f = jax.jit(optax.tree_utils.tree_sum)", "f(tree)", {"_tree_math.py": (185, 198)}),
]
_TORCH = "import torch; torch.manual_seed(0); torch.set_grad_enabled(False)"
_PEFT = f"{_TORCH}; from peft import LoraConfig, get_peft_model; from torch import nn"
_MANY_TARGETS = (
    f"{_PEFT}; names = [f'{{i}}.q' for i in range(300)]; model = lambda: nn.ModuleList("
    "nn.ModuleDict({key: nn.Linear(2, 2) for key in 'qkvo'}) for _ in names)"
)
OF_MODELS = [  # chosen later still, from libraries of models
    Commit("timm", "97341fec", f"{_TORCH}; from timm.layers import resample_patch_embed; "
           "weight = torch.rand(768, 3, 16, 16)",
           "resample_patch_embed(weight, [12, 12])", {"patch_embed.py": (183, 438)}),
    Commit("timm", "f6037738", f"{_TORCH}; from timm.layers import PatchEmbedInterpolator; "
           "f, weight = PatchEmbedInterpolator((16, 16)), torch.rand(768, 768)",
           "f.resample_linear_weight(weight, (12, 12))", {"patch_embed.py": (364, 576)}),
    Commit("timm", "0c90043d", f"{_TORCH}; from timm.models.hiera import MaskUnitAttention; "
           "f, x = MaskUnitAttention(384, 384, 4), torch.rand(2, 1024, 384)",
           "f(x)", {"hiera.py": (302, 341)}),
    Commit("peft", "f6b0a2dd4", _MANY_TARGETS,
           "get_peft_model(model(), LoraConfig(target_modules=names)).training",
           {"tuners_utils.py": (671, 702)}),
    Commit("peft", "01275b4cb", _MANY_TARGETS,
           "get_peft_model(model(), LoraConfig(target_modules=names)).training",
           {"tuners_utils.py": (442, 460, 810, 890)}),
    Commit("peft", "338aeff38", f"{_PEFT}; x = torch.rand(2048, 512); f = get_peft_model("
           "nn.Sequential(nn.Linear(512, 512)), LoraConfig(target_modules=['0'], use_dora=True))",
           "f(x)", {"dora.py": (65, 98), "layer.py": (588, 600)}),
    Commit("numpyro", "e37e7d7e", "import jax, numpyro.distributions as d; "
           "from numpyro.distributions.batch_util import promote_batch_shape; "
           "normal = d.Normal(jax.numpy.ones((64, 512)), 1.0)",
           "promote_batch_shape(normal).batch_shape",
           {"batch_util.py": (517, 531), "module.py": (298, 551)}),
    Commit("pytorch_geometric", "76337403f", f"{_NX}gnm_random_graph(500, 3000, 0); "
           "from torch_geometric.utils import from_networkx",
           "from_networkx(G).num_nodes", {"convert.py": (207, 211)}),
    Commit("pytorch_geometric", "bdaa2e773", f"{_TORCH}; x = torch.rand(10000, 64); "
           "mask = x[:, 0] > 0.5; from torch_geometric.utils import mask_select",
           "mask_select(x, 0, mask)", {"mask.py": (30, 38)}),
    Commit("pytorch_geometric", "d167d6e1c", f"{_TORCH}; x = torch.rand(8, 64, 64); "
           "from torch_geometric.nn.attention import PerformerAttention; "
           "f = PerformerAttention(64, 4, 16)", "f(x)", {"performer.py": (46, 61)}),
]
# fmt: on
