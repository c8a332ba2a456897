"""The MIL baselines. ABMIL is in tira.py, since it is TIRA without the biology stream."""
