"""The suites of `blasify bench`. docs/performance.md gives the method."""

SUITES = {
    "triple": "forum.triple_loop",
    "pulse": "filters.forum_layout",
    "elementwise": "forum.elementwise",
    "calls": "forum.small_calls",
    "tccg": "contractions.tccg",
    "memory": "contractions.memory_bound",
    "permute": "contractions.permutations",
    "gemm": "contractions.gemm",
    "fused": "fused.cases",
    "scans": "scans.cases",
    "transforms": "transforms.cases",
    "stencils": "stencils.cases",
    "rewrite": "rewrites.cases",
    "sizes": "sizes.cases",
    "settled": "dropins.settled",
    "programs": "dropins.programs",
    "filter": "filters.last_axis",
    "shapes": "filters.many_shapes",
    "stream": "filters.streamed",
    "cpu": "host.cases",
}
