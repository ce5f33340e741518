"""The arguments of each verb. These modules import nothing heavy."""
