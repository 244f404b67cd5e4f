"""A copy of Shunter with its fences taken out, to show that the judge notices."""

import importlib
import re
import shutil
from pathlib import Path

PACKAGES = ["shunter", *(f"shunter_{n}" for n in ("protocol", "workers", "scheduler", "console"))]
_KEEP_STALE_RESULTS = """if not name then
  for _, report in ipairs(exchange.reports) do
    for i, id in ipairs(report.bundle.ids) do
      call('HSET', TASK .. id, 'result', report.results[i])
    end
  end
  return false
end"""
# By fence: the script, a pattern in it, and what replaces that.
FENCES = {
    "leader": ("commit", r"if (leader\[1\] ~= token|#call\('XRANGE').* then return false end", ""),
    "attempt": ("exchange", r"if not name then return false end", _KEEP_STALE_RESULTS),
}


def environment(folder: Path, fences) -> dict[str, str]:
    """For processes that are to run the copy."""
    for package in PACKAGES:
        shutil.copytree(importlib.import_module(package).__path__[0], folder / package)
    for name, pattern, replacement in map(FENCES.get, fences):
        script = folder / "shunter_protocol" / "redis" / "lua" / f"{name}.lua"
        source, replaced = re.subn(pattern, replacement, script.read_text())
        assert replaced, f"{name}.lua has changed: update the pattern of its fence"
        script.write_text(source)
    return {"PYTHONPATH": str(folder)}
