"""Triton kernels. Importing one of these modules needs Triton.

None can race. A program writes only cells that no other program touches, it never reads what its
own launch writes, and there are no atomics. No index that a caller supplies goes unchecked.
"""
