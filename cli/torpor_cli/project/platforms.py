"""For each platform: the extras that a project installs, and the commands that deploy it."""

from typing import NamedTuple


class Platform(NamedTuple):
    """The extras to install, the commands under their heading, and the manual's page."""

    extras: str
    heading: str
    commands: tuple[str, ...]
    manual: str


_WATCH = ("torpor start countdown count=3 delay=10s --id launch", "torpor show launch")
# By its file, since a process that was only just started has not recorded its app yet.
_START = "torpor start app/countdown.py count=3 delay=10s --id launch"
_TOKEN = 'export TORPOR_TOKEN="$(openssl rand -hex 32)"'

PLATFORMS = {
    "local": Platform(
        "http",
        "Leave a worker running, and watch its runs",
        (
            "torpor worker app/countdown.py &",
            _START,
            "torpor dashboard",
        ),
        "index.md",
    ),
    "http": Platform(
        "http,postgres",
        "Serve it as a function, with the scheduler that wakes it",
        (
            "# On several machines, first set TORPOR_STORE to a postgresql:// URL.",
            _TOKEN,
            "uvicorn on_http:api --app-dir app --port 8000 &",
            "torpor scheduler --wake http://127.0.0.1:8000 &",
            _START,
            "torpor show launch",
        ),
        "platforms/http.md",
    ),
    "aws": Platform(
        "local-aws,http",
        "Deploy it, with the AWS SAM CLI and make",
        (
            "(cd infra/aws && sam build && sam deploy --guided)",
            "export TORPOR_STORE=URL-IN-THE-STACK-OUTPUTS",
            "torpor doctor",
            *_WATCH,
        ),
        "platforms/aws.md",
    ),
    "gcp": Platform(
        "gcp,http",
        "Deploy it, with gcloud",
        (
            "infra/gcp/deploy.sh --project PROJECT --dry-run",
            "infra/gcp/deploy.sh --project PROJECT",
            "# Type the lines that it ends with, and then:",
            *_WATCH,
        ),
        "platforms/gcp.md",
    ),
    "azure": Platform(
        "azure,http",
        "Deploy it, with the Azure CLI",
        (
            "python infra/azure/deploy.py --group GROUP --location eastus",
            "# Type the two lines that it prints, and then:",
            *_WATCH,
        ),
        "platforms/azure.md",
    ),
    "kafka": Platform(
        "kafka,http,postgres",
        "Run it as a consumer group, with the scheduler that wakes it",
        (
            "export TORPOR_STORE=postgresql://USER:PASSWORD@HOST/DATABASE",
            "export TORPOR_KAFKA=kafka://BROKER:9092/countdown",
            "# Topics: countdown.commands, .wakes, .results and .dead-letters",
            "python app/on_kafka.py &",
            'torpor scheduler --wake "$TORPOR_KAFKA" &',
            _START,
            "torpor show launch",
        ),
        "platforms/kafka.md",
    ),
    "cloudflare": Platform(
        "http",
        "Deploy it, with Node and the Workers Paid plan",
        (
            "cd infra/cloudflare",
            "# Give each app its own name in wrangler.toml.",
            "npx wrangler deploy",
            _TOKEN,
            'echo "$TORPOR_TOKEN" | npx wrangler secret put TORPOR_TOKEN',
            "export TORPOR_STORE=https://torpor.YOUR-SUBDOMAIN.workers.dev",
            "torpor doctor",
            *_WATCH,
        ),
        "platforms/cloudflare.md",
    ),
    "supabase": Platform(
        "http",
        "Deploy it, with npm, the Supabase CLI and Docker",
        (
            "python infra/supabase/build.py",
            "cd infra/supabase/build",
            "supabase link --project-ref YOUR-REF",
            "supabase db push",
            _TOKEN,
            'supabase secrets set TORPOR_TOKEN="$TORPOR_TOKEN"',
            "supabase functions deploy torpor --use-docker",
            "export TORPOR_STORE=https://YOUR-REF.supabase.co/functions/v1/torpor",
            "# Run this after each deploy: it also makes the function register itself.",
            "torpor doctor",
            *_WATCH,
        ),
        "platforms/supabase.md",
    ),
    "vercel": Platform(
        "vercel,http",
        "Deploy it, with Node and a Postgres database",
        (
            "python infra/vercel/build.py",
            "cd infra/vercel/build",
            "npx vercel link",
            _TOKEN,
            'printf %s "$TORPOR_TOKEN" | npx vercel env add TORPOR_TOKEN production',
            "# This asks for the database's postgresql:// URL.",
            "npx vercel env add TORPOR_STORE production",
            "npx vercel deploy --prod",
            "export TORPOR_STORE=https://YOUR-PROJECT.vercel.app",
            "torpor doctor",
            *_WATCH,
        ),
        "platforms/vercel.md",
    ),
    "browser": Platform(
        "browser",
        "Build the page, with Node, and serve it",
        ("python infra/browser/build.py",),
        "platforms/browser.md",
    ),
}
