"""Exact rewrites that make a Graph faster. Each is a rule for `apply_rule`; `plan` says where it is used."""
