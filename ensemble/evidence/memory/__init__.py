"""The view `memory`: the 55 features of CIC-MalMem-2022, from the output of Volatility 3."""
