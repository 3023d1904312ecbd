site_name: Torpor
site_description: Durable workflows for serverless Python
site_dir: build/manual
use_directory_urls: false
strict: true
hooks: [scripts/manual_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/

theme:
  name: material
  font: false # A web font would be a request to another host.
  features: [navigation.tabs, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As GitHub does.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters:
              - "!^_"
              # Torpor's own modules use these, and users do not.
              - "!^(latest|definition_of|trouble_hooks|middlewares|numbers|backend|engine)$"
              - "!^(gives_up|asked_delay|backoff|attach|call_names|answer|open|CONNECTIONS)$"
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_options: { warn_missing_types: false }

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Write:
          - how-to/rate-limit-an-api.md
          - how-to/wait-for-a-webhook.md
          - how-to/use-a-database.md
          - how-to/undo-a-step.md
          - how-to/run-on-a-schedule.md
          - how-to/loop-for-ever.md
          - how-to/ask-a-run.md
          - how-to/debounce-signals.md
          - how-to/stream-tokens.md
          - how-to/build-an-agent.md
          - how-to/return-large-results.md
      - Ship:
          - how-to/test-a-workflow.md
          - how-to/change-code.md
          - how-to/deploy.md
      - Platforms:
          - platforms/http.md
          - platforms/aws.md
          - platforms/gcp.md
          - platforms/azure.md
          - platforms/vercel.md
          - platforms/kafka.md
          - platforms/cloudflare.md
          - platforms/supabase.md
          - platforms/browser.md
          - platforms/emulators.md
      - Operate:
          - dashboard.md
          - how-to/report-errors.md
          - how-to/fix-a-run.md
          - how-to/move-an-app.md
          - how-to/erase-a-customer.md
          - how-to/encrypt-runs.md
      - Extend:
          - how-to/write-a-store.md
          - how-to/write-a-platform.md
          - source/CONTRIBUTING.md
  - Reference:
      - reference/api.md
      - reference/workflows.md
      - reference/runs.md
      - reference/messages.md
      - reference/streams.md
      - reference/concurrency.md
      - reference/values.md
      - reference/blobs.md
      - reference/code-changes.md
      - reference/agents.md
      - reference/simulator.md
      - reference/deployments.md
      - reference/commands.md
      - reference/settings.md
      - reference/http-api.md
      - reference/stores.md
      - reference/encryption.md
      - reference/observability.md
      - reference/limits.md
      - reference/costs.md
      - source/CHANGELOG.md
  - Explanation:
      - explanation/guarantees.md
      - explanation/architecture.md
      - performance.md
      - explanation/comparison.md
      - explanation/glossary.md
