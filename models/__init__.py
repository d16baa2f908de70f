"""The models of the two papers, ready to use: rule files, builders and simulators."""
