"""Rainflow counting, S-N curves and Miner damage."""
