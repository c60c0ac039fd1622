"""A [[kernel]] table for each of llama.cpp's shaders, with the defines and parameters that ggml gives it.

Every tensor lies at an offset in its buffer, as in ggml.
"""

FLAT = ["min(ceil(output.size / WG_SIZE), 1024)", "ceil(output.size / WG_SIZE / 1024)"]
LAST = "input.ndim > 0 and dim in [-1, input.ndim - 1, [-1], [input.ndim - 1]]"
ROWS = "input.size / input.shape[-1]"
BLOCKS = {"q4_0": 32, "q8_0": 32, "q6_k": 256}


def ne(tensor, n):
    """ggml counts four dimensions, from the last."""
    return f"([1, 1, 1, 1] + {tensor}.shape)[{-1 - n}]"


def nb(tensor, n):
    return f"prod({tensor}.shape[{-n}:])" if n else 1


def sides(name, tensor, numbers="012"):
    return {name.format(n): ne(tensor, int(n)) for n in numbers}


def strides(name, tensor, numbers="123"):
    return {name.format(n): nb(tensor, int(n)) for n in numbers}


def offsets(**tensors):
    return {f"offset_{name}": f"{tensor}.offset" for name, tensor in tensors.items()}


def window(**names):
    """ggml's first is the width."""
    return {name.format(n): f"({value})[{-1 - n}]" for value, name in names.items() for n in (0, 1)}


def pair(attr):
    return f"[{attr}, {attr}] if {attr} in {list(range(64))} else {attr} + {attr}"


def flags(*names, **values):
    return dict.fromkeys(names, True) | values


def one(file, bindings, params, workgroups=FLAT, **keys):
    lists = {name: [tensor] if tensor != "sorted" else tensor for name, tensor in bindings.items()}
    return {
        "file": f"shaders/{file}.wgsl",
        "bindings": lists,
        "uniforms": {"params": params},
        "workgroups": workgroups,
        **keys,
    }


def table(op, *args, when="True", tensor="input", **keys):
    fits = f"0 < {tensor}.size and 0 < output.size and max({tensor}.ndim, output.ndim) <= 4 and ({when})"
    return {"op": op, "when": fits, **(one(*args, **keys) if args else keys)}


TYPED = {"dtype": ["f32", "f16"]}
BY_TYPE = {"TYPE_F32": "dtype == 'f32'", "TYPE_F16": "dtype == 'f16'"}
IN_OUT = {"src": "input", "dst": "output"}
OFFSETS = offsets(src="input", dst="output")
WINDOWS = {"s": pair("stride"), "p": pair("padding"), "d": pair("dilation")}
CONVOLVED = {"WEIGHT_TYPE": "dtype", "INPUT_TYPE": "dtype", "OUTPUT_TYPE": "dtype"}
FILTERED = {"weights": "weight", "input": "input", "output": "output"}
UNARY = {"abs": "ABS", "neg": "NEG", "relu": "RELU", "sigmoid": "SIGMOID", "silu": "SILU", "exp": "EXP"}
NAMED = {"sqrt": "SQRT", "floor": "FLOOR", "ceil": "CEIL", "sign": "SGN", "square": "SQR", **UNARY}
PRODUCT = {
    **offsets(src0="weight", src1="input", dst="output"),
    "m": "weight.shape[0]",
    "n": "n",
    "k": "k",
    "stride_01": "k / block",
    "stride_11": "k",
    **dict.fromkeys(["stride_02", "stride_12", "stride_03", "stride_13"], 0),
    **dict.fromkeys(["bs02", "bs03", "broadcast2", "broadcast3"], 1),
}
PRODUCT_SIZES = {
    "n": ROWS,
    "k": "input.shape[-1]",
    "block": "1 if dtype == 'f32' else 256 if dtype == 'q6_k' else 32",
}
FACTORS = {"src0": "weight", "src1": "input", "dst": "output"}
SORTING = {
    "offset_src": "input.offset",
    **strides("stride_src{}", "input"),
    **sides("ne{}", "input"),
    "nrows": ROWS,
}


def sorting(into):
    params = {"offset_dst": "output.offset" if into == "output" else 0, **strides("stride_dst{}", "input")}
    params |= {"src_ne0": "length", "top_k": "WG_SIZE", "npr": "ceil(length / WG_SIZE)"}
    return one("argsort", {"src": "input", "dst": into}, SORTING | params, f"{ROWS} * ceil(length / WG_SIZE)")


SORTED = {"defines": {"ORDER": "int(descending)"}, "let": {"length": "input.shape[-1]"}}
TABLES = {
    "add_id": table(
        "add_id",
        "add_id",
        {"src0": "x", "src1": "table", "ids": "ids", "dst": "output"},
        {
            **offsets(src0="x", src1="table", ids="ids", dst="output"),
            **strides("nb0{}", "x", "12"),
            **sides("ne{}", "x"),
        }
        | {"nb11": nb("table", 1), "nb20": 1, "nb21": nb("ids", 1)},
        ["min(ids.size, 1024)", "ceil(ids.size / 1024)"],
        tensor="x",
    ),
    "arange": table(
        "arange",
        "arange",
        {"dst": "output"},
        {"ne": "output.size", **offsets(dst="output"), "start": 2, "step": 0.5},
        tensor="x",
    ),
    "argmax": table("argmax", "argmax", IN_OUT, OFFSETS | sides("ne{}", "input", "0"), ROWS, when=LAST),
    "argsort": table(
        "argsort", when=f"{LAST} and not stable and input.shape[-1] <= 64", **sorting("output"), **SORTED
    ),
    "argsort_merge": table(
        "argsort",
        when=f"{LAST} and not stable and 64 < input.shape[-1] <= 128",
        scratch={"sorted": "4 * input.size"},
        **SORTED,
        **{
            "pass": [
                sorting("sorted"),
                one(
                    "argsort_merge",
                    {"src": "input", "idx_in": "sorted", "idx_out": "output"},
                    SORTING
                    | strides("stride_idx{}", "input")
                    | strides("stride_out{}", "input")
                    | {
                        "offset_in": 0,
                        "offset_out": "output.offset",
                        "top_k": "length",
                        "len": "WG_SIZE",
                        "nm": 1,
                    },
                    ROWS,
                ),
            ]
        },
    ),
    "binary": table(
        ["mul", "mul_"],
        "binary",
        {"src0": "input", "src1": "other"},
        {"ne": "output.size", **offsets(src0="input", src1="other", dst="output")}
        | strides("stride_src0_{}", "input", "0123")
        | strides("stride_src1_{}", "other", "0123")
        | sides("a_ne{}", "input")
        | sides("b_ne{}", "other", "0123"),
        when="input.shape == output.shape",
        in_place="input",
        defines=flags("OP_MUL", "INPLACE", **BY_TYPE),
        **TYPED,
    ),
    "col2im_1d": table(
        "col2im_1d",
        "col2im_1d",
        {"src": "x", "dst": "output"},
        {"ne": "output.size", **offsets(src="x", dst="output"), "src_ne0": nb("x", 2), "t_in": "x.shape[0]"}
        | {"t_out": ne("output", 0), "kernel": 4, "stride": 2, "padding": 0},
        tensor="x",
    ),
    "concat": table(
        "cat",
        "concat",
        {"dst": "output"},
        {
            "ne": "output.size",
            **offsets(src0="tensors0", src1="tensors1", dst="output"),
            **sides("ne{}", "output"),
        }
        | strides("stride_src0_{}", "tensors0", "0123")
        | strides("stride_src1_{}", "tensors1", "0123")
        | {"dim": "(-1 - dim) % output.ndim", "src0_nedim": "tensors0.shape[dim]"},
        tensor="tensors0",
        when="len(inputs) == 2 and tensors1.size > 0",
        defines=flags("TYPE_F32", "SRC_OVERLAP"),
    )
    | {"bindings": {"merged_src": ["tensors0", "tensors1"], "dst": ["output"]}},
    "conv2d": table(
        "conv2d",
        "conv2d",
        FILTERED,
        offsets(w="weight", i="input", o="output")
        | window(s="s{}", p="p{}", d="d{}")
        | strides("sw{}", "weight", "0123")
        | strides("si{}", "input", "0123")
        | strides("so{}", "output", "0123")
        | {name: ne("weight", n) for n, name in enumerate(["KW", "KH", "IC"])}
        | {name: ne("input", n) for n, name in enumerate(["IW", "IH"])}
        | {name: ne("output", n) for n, name in enumerate(["OW", "OH", "OC_out", "N_out"])},
        when="groups == 1 and not bias and padding not in ['same', 'valid']",
        let=WINDOWS,
        defines=CONVOLVED,
        **TYPED,
    ),
    "conv2d_dw": table(
        "conv2d",
        "conv2d_dw",
        FILTERED,
        offsets(w="weight", i="input", o="output")
        | {"ne": "output.size", "channels": "groups"}
        | {
            f"{name}_{side}": ne(x, n)
            for name, x in [("dst", "output"), ("src", "input"), ("knl", "weight")]
            for n, side in enumerate("wh")
        }
        | {
            f"{name}_{axis}": f"{name[0]}[{-1 - n}]"
            for name in ["stride", "pad", "dilation"]
            for n, axis in enumerate("xy")
        },
        when="weight.shape[:2] == [groups, 1] and not bias and padding not in ['same', 'valid']",
        let=WINDOWS,
        defines=flags("WHCN", **CONVOLVED),
    ),
    "count_equal memset": table(
        "count_equal",
        tensor="a",
        **{
            "pass": [
                one(
                    "memset",
                    {"output_buffer": "output"},
                    {"offset": "output.byte_offset", "size": 4, "value": 0},
                    1,
                    constants={"wg_size": 64},
                ),
                one(
                    "count_equal",
                    {"src0": "a", "src1": "b", "dst": "output"},
                    {"ne": "a.size", **offsets(src0="a", src1="b", dst="output")},
                    "ceil(a.size / WG_SIZE)",
                ),
            ]
        },
    ),
    "cpy": table(
        "cast",
        "cpy",
        IN_OUT,
        {
            "ne": "output.size",
            **OFFSETS,
            **strides("stride_src{}", "input", "0123"),
            **strides("stride_dst{}", "output", "0123"),
        }
        | sides("src_ne{}", "input")
        | sides("dst_ne{}", "output"),
        when="[input.dtype, output.dtype] in [['f32', 'f16'], ['f16', 'f32']]",
        **TYPED,
        defines={
            f"{end}_F{bits}": f"{x}.dtype == 'f{bits}'"
            for end, x in [("SRC", "input"), ("DST", "output")]
            for bits in (16, 32)
        },
    ),
    "cumsum": table("cumsum", "cumsum", IN_OUT, OFFSETS | sides("ne{}", "input", "0"), ROWS, when=LAST),
    "get_rows": table(
        "embedding",
        "get_rows",
        {"src": "weight", "idx": "index", "dst": "output"},
        offsets(src="weight", idx="index", dst="output")
        | {"stride_src1": "width / BLOCK_SIZE", "stride_dst1": "width"}
        | dict.fromkeys(
            ["stride_src2", "stride_src3", "stride_idx1", "stride_idx2", "stride_dst2", "stride_dst3"], 0
        )
        | dict.fromkeys(["stride_idx0", "ne2", "ne3", "idx1", "idx2"], 1)
        | {"ne0": "width", "n_rows": "index.size"},
        "ceil(index.size / WG_SIZE)",
        tensor="index",
        dtype=list(BLOCKS),
        let={"width": "weight.shape[1]"},
        defines=flags(
            "BYTE_HELPERS",
            "U32_DEQUANT_HELPERS",
            SRC_TYPE="'u32'",
            DST_TYPE="'f32'",
            BLOCK_SIZE="256 if dtype == 'q6_k' else 32",
        )
        | {name.upper(): f"dtype == '{name}'" for name in BLOCKS},
    ),
    "glu": table(
        "swiglu",
        "glu",
        {"src0": "a", "src1": "b", "dst": "output"},
        offsets(src0="a", src1="b", dst="output")
        | strides("stride_src0{}", "a")
        | strides("stride_src1{}", "b")
        | strides("stride_dst{}", "a")
        | sides("ne{}", "a")
        | {"ne": "a.size", "swapped": 0, "alpha": 0, "limit": 0},
        tensor="a",
        defines=flags("OP_SWIGLU", "TYPE_F32"),
    ),
    "group_norm": table(
        "group_norm",
        "group_norm",
        {"input": "input", "output": "output"},
        {"width": "area", "height": 1, "num_channels": "input.shape[1]", "batch_size": "input.shape[0]"}
        | {
            "num_groups": "num_groups",
            "epsilon": "eps",
            "input_offset": "input.offset",
            "output_offset": "output.offset",
        }
        | {
            f"{side}{name}_stride": step
            for side in ("", "output_")
            for name, step in [
                ("row", "area"),
                ("col", 1),
                ("channel", "area"),
                ("batch", "area * input.shape[1]"),
            ]
        },
        "input.shape[0] * num_groups",
        when="not weight and not bias",
        let={"area": "prod(input.shape[2:])"},
    ),
    "im2col": table(
        "unfold",
        "im2col",
        {"input": "input", "output": "output"},
        offsets(i="input", o="output")
        | strides("si{}", "input", "0123")
        | window(s="s{}", p="p{}", d="d{}")
        | {
            "so0": ne("output", 0),
            "so1": 1,
            "so2": "wide",
            "so3": nb("output", 2),
            "KW": "k[-1]",
            "KH": "k[-2]",
        }
        | {name: ne("input", n) for n, name in enumerate(["IW", "IH", "IC", "N"])}
        | {"OW": "wide", "OH": f"{ne('output', 0)} / wide"},
        defines=CONVOLVED,
        let={
            **WINDOWS,
            "k": pair("kernel_size"),
            "wide": "(input.shape[-1] + 2 * p[-1] - d[-1] * (k[-1] - 1) - 1) // s[-1] + 1",
        },
    ),
    "mul_mat_reg_tile": table(
        "linear",
        "mul_mat_reg_tile",
        FACTORS,
        PRODUCT,
        "ceil(weight.shape[0] / 32) * ceil(n / 32)",
        when="not bias",
        let=PRODUCT_SIZES,
        defines=flags("SCALAR", "TYPE_F32", "MUL_ACC_FLOAT", "INIT_SRC0_SHMEM_FLOAT", "INIT_SRC1_SHMEM_FLOAT")
        | {
            "SRC0_INNER_TYPE": "'f32'",
            "SRC1_INNER_TYPE": "'f32'",
            "TILE_M": "'4u'",
            "TILE_N": "'4u'",
            "TILE_K": "'32u'",
        }
        | {"WORKGROUP_SIZE_M": "'8u'", "WORKGROUP_SIZE_N": "'8u'"},
    ),
    "mul_mat_vec": table(
        "linear",
        "mul_mat_vec",
        FACTORS,
        PRODUCT,
        "ceil(weight.shape[0] / 4)",
        when=f"not bias and {ROWS} <= 4",
        let=PRODUCT_SIZES,
        dtype=["f32", *BLOCKS],
        defines=flags(
            "SCALAR", "USE_WORKGROUP_REDUCTION", SRC1_INNER_TYPE="'f32'", OUTPUTS_PER_WG=4, NUM_COLS="int(n)"
        )
        | dict.fromkeys(["MUL_ACC_FLOAT", "TYPE_F32"], "block == 1")
        | dict.fromkeys(["BYTE_HELPERS", "U32_DEQUANT_HELPERS"], "block > 1")
        | {"SRC0_INNER_TYPE": "'f32' if block == 1 else 'u32'"}
        | {f"MUL_ACC_{name.upper()}": f"dtype == '{name}'" for name in BLOCKS},
    ),
    "pad": table(
        "pad",
        "pad",
        IN_OUT,
        {"ne": "output.size", **OFFSETS, **strides("stride_src{}", "input", "0123")}
        | sides("src_ne{}", "input", "0123")
        | sides("dst_ne{}", "output", "0123")
        | {
            f"{side}p{n}": f"(pad + [0] * 8)[{2 * n + end}]"
            for n in range(4)
            for end, side in enumerate("lr")
        },
        when="min(pad + [0]) >= 0 and mode == 'constant' and not value",
    ),
    "pool2d": table(
        "max_pool2d",
        "pool2d",
        IN_OUT,
        {
            "ne": "output.size",
            **OFFSETS,
            **sides("src_ne{}", "input", "01"),
            **sides("dst_ne{}", "output", "01"),
        }
        | window(k="k{}", s="s{}", p="p{}"),
        when="dilation == 1 and not ceil_mode",
        defines=flags("POOL_MAX"),
        let={"k": pair("kernel_size"), "s": f"({pair('stride')}) if stride else k", "p": pair("padding")},
    ),
    "repeat": table(
        "repeat",
        "repeat",
        {"src0": "input", "dst": "output"},
        {
            "ne": "output.size",
            **offsets(src0="input", dst="output"),
            **strides("stride_src0_{}", "input", "0123"),
        }
        | sides("a_ne{}", "input", "0123")
        | sides("ne{}", "output"),
        defines=BY_TYPE,
        **TYPED,
    ),
    "rms_norm_mul": table(
        "rms_norm",
        "rms_norm_mul",
        {"rn_src": "input", "mul_src": "weight", "dst": "output"},
        offsets(rn_src="input", mul_src="weight", dst="output")
        | strides("stride_rn_src{}", "input")
        | strides("stride_mul_src{}", "weight")
        | strides("stride_dst{}", "output")
        | sides("mul_src_ne{}", "weight", "0123")
        | sides("ne{}", "input", "0123")
        | {"eps": "pow(2, -23) if eps is None else eps"},
        ROWS,
        when="weight and weight.ndim == 1",
    ),
    "rope": table(
        "rope_at",
        "rope",
        {"src0": "x", "src1": "positions", "dst": "output"},
        offsets(src0="x", src1="positions", dst="output")
        | strides("stride_src0{}", "x")
        | strides("stride_dst{}", "x")
        | sides("ne{}", "x")
        | {"n_threads": "x.size / 2", "n_dims": ne("x", 0), "mode": 2, "attn_factor": 1, "freq_scale": 1}
        | {"theta_scale": f"pow(10000, -2 / {ne('x', 0)})"}
        | {f"sections{n}": 0 for n in range(4)}
        | dict.fromkeys(["offset_src2", "ext_factor", "corr_dim0", "corr_dim1", "n_offs"], 0),
        tensor="x",
        defines=flags("TYPE_F32"),
    ),
    "row_norm": table(
        "layer_norm",
        "row_norm",
        IN_OUT,
        OFFSETS
        | strides("stride_src{}", "input")
        | strides("stride_dst{}", "input")
        | sides("ne{}", "input", "0123")
        | {"eps": "eps"},
        ROWS,
        when="not weight and len(normalized_shape) == 1",
        defines=flags("NORM"),
    ),
    "scale": table(
        "scale",
        "scale",
        {"src": "x"},
        offsets(src="x", dst="output")
        | strides("stride_src{}", "x")
        | strides("stride_dst{}", "x")
        | sides("ne{}", "x")
        | {"ne": "x.size", "scale": 1.5, "bias": 0.25},
        tensor="x",
        in_place="x",
        defines=flags("INPLACE"),
    ),
    "set": table(
        "set_front",
        "set",
        {"src1": "part", "dst": "output"},
        {
            "ne": "part.size",
            **offsets(src0="x", src1="part", view="output"),
            **sides("src1_ne{}", "part", "0123"),
        }
        | strides("stride_src1{}", "part", "0123")
        | strides("stride_dst1{}", "x", "0123"),
        tensor="x",
        in_place="x",
        defines=flags("INPLACE"),
    ),
    "set_rows": table(
        "index_copy",
        "set_rows",
        {"src": "source", "idx": "index", "dst": "output"},
        offsets(src="source", idx="index", dst="output")
        | dict.fromkeys(["stride_src1", "stride_dst1", "ne0"], "width")
        | {
            "stride_src2": "width * index.size",
            "stride_dst2": "width * input.shape[dim]",
            "n_rows": "index.size",
        }
        | dict.fromkeys(["stride_src3", "stride_idx1", "stride_idx2", "stride_dst3"], 0)
        | dict.fromkeys(["stride_idx0", "ne3", "idx1", "idx2"], 1)
        | {"ne2": "prod(input.shape[:dim])"},
        when="input.ndim > 0",
        in_place="input",
        defines=flags("DST_F32"),
        let={"width": "prod(input.shape[dim % input.ndim + 1:])"},
    ),
    "set_tensor_n": table(
        "copy",
        tensor="x",
        file="shaders/set_tensor_n.wgsl",
        bindings={"output_buffer": ["output"], "src_buffer": ["x"]},
        uniforms={"descs": ["output.byte_offset", "x.offset", "4 * x.size", 0]},
        constants={"wg_size": 64},
        workgroups=1,
    ),
    "soft_max": table(
        "softmax",
        "soft_max",
        IN_OUT,
        offsets(src0="input", dst="output")
        | strides("stride_src0{}", "input")
        | strides("stride_dst{}", "input")
        | sides("ne{}", "input")
        | dict.fromkeys(
            ["offset_src1", "offset_sinks", "stride_src11", "stride_src12", "stride_src13", "max_bias"], 0
        )
        | dict.fromkeys(["ne12", "ne13", "scale", "n_head_log2", "m0", "m1"], 1),
        ROWS,
        when=LAST,
    ),
    "ssm_conv": table(
        "ssm_conv",
        "ssm_conv",
        {"src0": "x", "src1": "taps", "dst": "output"},
        offsets(src0="x", src1="taps", dst="output")
        | strides("stride_src0{}", "x", "12")
        | strides("stride_dst{}", "output", "012")
        | {
            "stride_src11": 4,
            "nc": 4,
            "nr": ne("x", 1),
            "n_t": ne("output", 1),
            "n_s": ne("x", 2),
            "token_tiles": "tiles",
        },
        [f"ceil({ne('x', 1)} / 8)", f"tiles * {ne('x', 2)}"],
        tensor="x",
        let={"tiles": f"ceil({ne('output', 1)} / 8)"},
        defines={"BLOCK_SIZE": 8, "TOKENS_PER_WG": 8},
    ),
    "sum_rows": table(
        ["sum", "mean"],
        "sum_rows",
        IN_OUT,
        OFFSETS | strides("stride_src{}", "input") | sides("ne{}", "input") | {"nrows": ROWS},
        ROWS,
        when=LAST,
        defines={"MEAN": "op == 'mean'"},
    ),
    "timestep_embedding": table(
        "timestep_embedding",
        "timestep_embedding",
        {"timesteps": "steps", "output": "output"},
        {
            "dim": 32,
            "max_period": 10000,
            "num_timesteps": "steps.size",
            "input_offset": "steps.offset",
            "output_offset": "output.offset",
        },
        tensor="steps",
    ),
    "unary": table(
        list(NAMED),
        "unary",
        IN_OUT,
        {
            "ne": "output.size",
            **OFFSETS,
            **strides("stride_src{}", "input", "0123"),
            **sides("ne{}", "input"),
        },
        defines={name: f"op == '{op}'" for op, name in NAMED.items()},
    ),
    "upscale": table(
        "interpolate",
        "upscale",
        {"input": "input", "output": "output"},
        offsets(i="input", o="output")
        | strides("si{}", "input", "0123")
        | strides("so{}", "output", "0123")
        | {
            f"{end}_{side}": ne(x, n)
            for end, x in [("src", "input"), ("dst", "output")]
            for n, side in enumerate("whzn")
        }
        | {"mode_flags": "256 if align_corners else 0"},
        when="mode in ['nearest', 'bilinear']",
        defines={"NEAREST": "mode == 'nearest'", "BILINEAR": "mode == 'bilinear'"},
    ),
}
