import argparse
import importlib
import time
import traceback

from tests import stress

PARTS = ("load", "memory", "cache", "repeat", "scale", "sanitize", "cards")


def main():
    parser = argparse.ArgumentParser(description=stress.__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    failed = []
    for part in parts:
        print(f"== {part}", flush=True)
        start = time.perf_counter()
        try:
            importlib.import_module(f"tests.stress.{part}").run()
        except Exception:
            traceback.print_exc()
            failed.append(part)
        verdict = "FAILED" if part in failed else "passed"
        print(f"{part} {verdict} in {time.perf_counter() - start:.0f} s", flush=True)
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
