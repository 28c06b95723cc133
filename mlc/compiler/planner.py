"""Makes the plans of a model, or finds them in the cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from mlc_ir import MlcError, Type

from ..extend.context import Context
from ..storage.fingerprints import digest
from .feeds import bound_inputs
from .imported import ImportedModel
from .plan import Plan


def plan_for(model: ImportedModel, types: Mapping[str, Type]) -> Plan:
    context = model.context.fork()
    if not (model.code_key and model.outline.content):
        return _compile(model, types, context)
    backend, cache = context.backend, context.cache
    options = replace(context.options, backend=backend.name, input_shapes={}, signature=None)
    key = digest(model.code_key, model.outline.content, options, backend.cache_key(), types)
    plan: Plan | None = cache.load(cache.store.open(key), context)
    if plan is None:
        plan = _compile(model, types, context)
        cache.save(key, plan, context)
    return plan


def _compile(model: ImportedModel, types: Mapping[str, Type], context: Context) -> Plan:
    try:
        return Plan(model.portable, bound_inputs(model.portable, types), context)
    except (MlcError, MemoryError):
        raise
    except Exception as error:
        if blamed := context.registry.blame(error):
            raise blamed from error
        raise
