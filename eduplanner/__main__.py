"""`python -m eduplanner`."""

from eduplanner.main import main

if __name__ == "__main__":
    main()
