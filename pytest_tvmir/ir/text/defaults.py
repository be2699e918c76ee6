"""The attribute values that are left out of the text.

This table is part of the snapshot format. It does not follow TVM's own defaults, which drift
between releases, and changing an entry rewrites users' snapshots. Values are as printed.
"""

from __future__ import annotations


def _windowed_ops() -> dict[str, dict[str, str]]:
    table = {}
    for rank, axes in ((1, "W"), (2, "HW"), (3, "DHW")):
        ones, zeros, layout = str([1] * rank), str([0] * rank), f'"NC{axes}"'
        window = {"strides": ones, "dilation": ones, "padding": str([0] * 2 * rank)}
        conv = {**window, "groups": "1", "data_layout": layout, "out_layout": layout}
        layouts = {"layout": layout, "out_layout": layout}
        pool = {**window, **layouts, "ceil_mode": "False", "count_include_pad": "False"}
        table[f"nn.conv{rank}d"] = {**conv, "kernel_layout": f'"OI{axes}"'}
        table[f"nn.conv{rank}d_transpose"] = {
            **conv,
            "kernel_layout": f'"IO{axes}"',
            "output_padding": zeros,
        }
        table[f"nn.max_pool{rank}d"] = table[f"nn.avg_pool{rank}d"] = pool
        table[f"nn.adaptive_avg_pool{rank}d"] = layouts
    return table


_REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "variance", "median", "argmax", "argmin")
_NORMS = ("nn.batch_norm", "nn.layer_norm", "nn.group_norm", "nn.instance_norm")
_RELAX = {
    **_windowed_ops(),
    **{op: {"keepdims": "False"} for op in _REDUCTIONS},
    **{op: {"center": "True", "scale": "True"} for op in _NORMS},
    "cumsum": {"exclusive": "False"},
    "cumprod": {"exclusive": "False"},
    "strided_slice": {"assume_inbound": "False"},
    "image.resize2d": {"cubic_exclude": "0", "extrapolation_value": "0.0", "layout": '"NCHW"'},
    # Releases from before these attributes behave as if they had these values.
    "image.affine_grid": {"align_corners": "True"},
    "vision.multibox_transform_loc": {"apply_softmax": "True"},
    "layout_transform": {"axis_separators": "[]", "input_axis_separators": "[]"},
}
_RELAY = {
    # Relay's empty out_layout means that of the input.
    **{op: {**attrs, "out_layout": '""'} for op, attrs in _windowed_ops().items()},
    **{
        f"nn.global_{kind}_pool2d": {"layout": '"NCHW"', "out_layout": '""'}
        for kind in ("avg", "max")
    },
    **{op: {"keepdims": "False", "exclude": "False"} for op in _REDUCTIONS},
    **{op: {"center": "True", "scale": "True"} for op in _NORMS},
    "reshape": {"allowzero": "False"},
}
DEFAULTS = {**_RELAY, **{f"relax.{op}": attrs for op, attrs in _RELAX.items()}}
