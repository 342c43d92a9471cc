"""The comparison of halos and pair counts between a store and its source: `verify --halos`.

`analysis` is the place to start. It has `sub_boxes` choose and read the particles, which `finder`,
`catalogue` and `pair_counts` measure. `verdict` judges the result, and `plot` draws it. SciPy is
imported only once the check runs.
"""
