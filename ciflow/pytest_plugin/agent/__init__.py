"""What runs inside the project's pytest. `ciflow run` copies this folder there, as `ciflow_agent`.

That Python may be 3.10 and have nothing but pytest, so these modules import only each other.
"""
