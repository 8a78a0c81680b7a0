"""vLLM's older way to say `octavo serve`."""

from octavo.__main__ import main

if __name__ == "__main__":
    main("serve")
