"""Removes the function app and its plan. The runs are kept, and go on if you deploy again.

python infra/azure/remove.py --group GROUP
"""

from common import IN_KEY_VAULT, BuildError, az, exit_after, options, settings_of

APP = "microsoft.web/sites"


def main() -> int:
    """Delete what main.bicep has tagged as removable."""
    parser = options(__doc__)
    parser.add_argument(
        "--keys-are-saved", action="store_true", help="you have a copy of the app's TORPOR_KEYS"
    )
    given = parser.parse_args()
    group = f"--resource-group={given.group}"

    found = az("resource", "list", group, doing="list the group's resources")
    ours = [each for each in found if (each.get("tags") or {}).get("torpor") == "removable"]
    # A plan cannot be deleted before its app.
    for resource in sorted(ours, key=lambda each: each["type"].lower() != APP):
        if resource["type"].lower() == APP and not given.keys_are_saved:
            keys = settings_of(group, f"--name={resource['name']}").get("TORPOR_KEYS")
            if keys and not keys.startswith(IN_KEY_VAULT):
                raise BuildError(
                    "The app's setting TORPOR_KEYS would go with it, and without that the runs "
                    "cannot be read. Copy it, and then add --keys-are-saved."
                )
        az("resource", "delete", f"--ids={resource['id']}", doing=f"delete {resource['id']}")
        print(f"Deleted {resource['id']}")
    print(
        "The runs, the logs and the app's identity are kept. To delete all that is in the group:\n"
        f"    az group delete --name '{given.group}'"
    )
    return 0


if __name__ == "__main__":
    exit_after(main)
