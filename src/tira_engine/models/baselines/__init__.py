"""The MIL baselines. ABMIL is `TiraNetwork` without its biology stream."""
