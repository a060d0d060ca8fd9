"""Reads keys, pastes and clicks, and hands them to the pages strictly in order."""
