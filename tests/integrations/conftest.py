import os

# Or importing DSPy would fetch a price list.
os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
