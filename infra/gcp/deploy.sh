#!/usr/bin/env bash
# Deploys examples/countdown as a private Cloud Function, with all that it needs, and checks it.
# Run it again to upgrade, or to finish a deploy that failed.
#
#   infra/gcp/deploy.sh --project PROJECT [OPTION ...] [-- FLAGS FOR gcloud functions deploy]
#
#   --region REGION     default us-central1
#   --name NAME         of the function, and what its other resources begin with; default torpor
#   --database ID       the Firestore database; default the one that it has, or else NAME-runs
#   --timeout SECONDS   the longest invocation, from 30 to 1800; default 300
#   --blobs BUCKET      a Cloud Storage bucket, for results past 2 MiB; they go under NAME/
#   --public            let anyone reach it, to settle promises; all else still needs a token
#   --no-doctor         do not end with torpor doctor
#   --dry-run           print the commands for a new project, and run nothing
#
# Give each of these as often as you need:
#   --allow EMAIL       a service account that may call the function
#   --secret VARIABLE=SECRET[:VERSION]   a secret of Secret Manager's, in the function's environment
#   --role ROLE         a role in the project that your steps need, such as roles/bigquery.jobUser
#   --topic TOPIC       a Pub/Sub topic whose messages go to the function's on_event
#   --alarm EMAIL       who is told of an alarm; default whoever deploys first
set -euo pipefail
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source-path=SCRIPTDIR source=project.sh
source "$here/project.sh"

timeout=300
public=false
doctor=true
blobs=''
allowed=()
secrets=()
roles=()
topics=()
alarm_options=()
take() {
    case $1 in
        --timeout)
            timeout=${2%s}
            if ! [[ $timeout =~ ^[1-9][0-9]{1,3}$ ]] || ((timeout < 30 || timeout > 1800)); then
                fail "--timeout takes seconds from 30 to 1800, the longest that Cloud Tasks waits."
            fi
            ;;
        --allow)
            [[ $2 =~ ^[a-z0-9.-]+@[a-z0-9.-]+\.gserviceaccount\.com$ ]] ||
                fail "--allow takes a service account. People act as NAME-caller instead."
            allowed+=("$2")
            ;;
        --blobs)
            blobs=${2#gs://} blobs=${blobs%/}
            [[ $blobs =~ ^[a-z0-9][a-z0-9._-]+[a-z0-9]$ ]] || fail "--blobs takes a bucket's name."
            ;;
        --secret)
            # What was typed is not repeated, in case it is the secret itself.
            [[ $3 =~ ^([A-Za-z_][A-Za-z0-9_]*=[A-Za-z0-9_-]+)(:[A-Za-z0-9_-]+)?$ ]] ||
                fail "--secret takes VARIABLE=SECRET, where SECRET is a name in Secret Manager."
            secrets+=("${BASH_REMATCH[1]}${BASH_REMATCH[2]:-:latest}")
            ;;
        --role)
            [[ $3 =~ ^((projects|organizations)/[a-z0-9-]+/)?roles/[A-Za-z0-9_.]+$ ]] ||
                fail "--role takes a role's id, such as roles/bigquery.jobUser."
            roles+=("$3")
            ;;
        --topic)
            [[ $3 =~ ^(projects/[a-z0-9-]+/topics/)?[A-Za-z][A-Za-z0-9_.~+-]{2,200}$ ]] ||
                fail "--topic takes the name of a Pub/Sub topic."
            topics+=("$3")
            ;;
        --alarm)
            [[ $2 =~ ^[^@[:space:],]+@[^@[:space:],]+$ ]] || fail "--alarm takes an email address."
            alarm_options+=("--email=$2")
            ;;
        --public) public=true ;;
        --no-doctor) doctor=false ;;
        *) return 1 ;;
    esac
}
read_options "$@"
runner=$(account runner)
caller=$(account caller)
builder=$(account build)
allowed+=("$caller")
shards=${TORPOR_DUE_SHARDS:-}
shards=${shards//[[:space:]]/}
[[ $shards =~ ^[0-9]*$ ]] || fail "TORPOR_DUE_SHARDS must be a number."

secret_in() {
    local versioned=${1#*=}
    echo "${versioned%:*}"
}

subscription_to() {
    echo "$name-${1##*/}"
}

# A deploy updates a subscription that exists. That would take another reader's messages from it,
# or leave this topic's unread.
check_subscriptions() {
    local all topic subscription wanted found
    ((${#topics[@]})) || return 0
    all=$(subscriptions)
    for topic in "${topics[@]}"; do
        subscription=$(subscription_to "$topic")
        [[ $topic == projects/* ]] || topic=projects/$project/topics/$topic
        wanted=$subscription$'\t'$name$'\t'$topic
        found=$(awk -F '\t' -v name="$subscription" '$1 == name' <<<"$all" | tail -n 1)
        [[ ${found:-$wanted} == "$wanted" ]] ||
            fail "The subscription to $topic would be called $subscription, and that name is taken.
If the other one is not needed, delete it. Or leave out this --topic, and subscribe by hand: push
to $url/ as $caller, with the audience $url."
        all+=$'\n'$wanted
    done
}

# Everything that can refuse comes first, so that a refusal leaves the project untouched.
if $dry_run; then
    source=SOURCE number=PROJECT_NUMBER you=user:YOU
    show "$here/package.sh" "$source"
else
    source=$(mktemp -d)
    trap 'rm -rf "$source"' EXIT
    "$here/package.sh" "$source"
    number=$(ask projects describe "$project" '--format=value(projectNumber)')
    you=$(ask config get-value account)
    case $you in
        *.gserviceaccount.com) you=serviceAccount:$you ;;
        *@*) you=user:$you ;;
        *) you= ;;
    esac
    for secret in ${secrets[@]+"${secrets[@]}"}; do
        ask secrets describe "$(secret_in "$secret")" >/dev/null 2>&1 ||
            fail "The secret for ${secret%%=*} is not in $project, or you may not see it. To make one:
    gcloud secrets create SECRET --data-file=FILE --project=$project"
    done
    for topic in ${topics[@]+"${topics[@]}"}; do
        exists pubsub topics describe "$topic" ||
            fail "There is no topic $topic, or you may not see it. To make it:
    gcloud pubsub topics create $topic --project=$project"
    done
fi
survey
check_function
choose_database
database_type=''
! is_on firestore || database_type=$(ask firestore databases describe "--database=$database" \
    '--format=value(type)' 2>/dev/null) || true
[[ ${database_type:-FIRESTORE_NATIVE} == FIRESTORE_NATIVE ]] ||
    fail "The database $database is in Datastore mode. Have a new one made: --database $name-runs" 1
store=$(store_url)
# Cloud Run's predictable URL, so that the function can be told it in its first deploy.
url=https://$name-$number.$region.run.app
check_subscriptions

announce_project_changes
missing=$(missing_apis)
# shellcheck disable=SC2086  # One word for each API.
[[ -z $missing ]] || change services enable $missing

for role in runner caller build; do
    exists iam service-accounts describe "$(account "$role")" ||
        change iam service-accounts create "$name-$role" "--display-name=Torpor $name: $role"
done

# Early, because Cloud Monitoring takes minutes to hear of a new metric, and an alarm needs this one.
sweeps="resource.type=\"cloud_run_revision\" AND resource.labels.service_name=\"$name\""
sweeps+=" AND httpRequest.requestUrl=\"$url/sweep\" AND httpRequest.status=200"
exists logging metrics describe "$name-sweeps" ||
    change logging metrics create "$name-sweeps" "--description=Torpor $name: sweeps that succeeded" \
        "--log-filter=$sweeps" || true

[[ $database_type ]] || change_unless 'already.exists' firestore databases create \
    "--database=$database" "--location=$region" --type=firestore-native
# Automatic indexes would copy every payload, and cap the writes at 500 a second.
for collection in torpor_records torpor_parts; do
    change firestore indexes fields update '*' "--collection-group=$collection" --disable-indexes \
        "--database=$database"
done
index() {
    change_unless 'already.exists' firestore indexes composite create \
        --collection-group=torpor_records "--field-config=field-path=$1" \
        "--field-config=field-path=$2" "--database=$database"
}
index due_shard,order=ascending due_at,order=ascending
index lists,array-config=contains created_at,order=descending
# Firestore removes the keys of messages that no longer need one. Nothing has to wait for this.
change firestore fields ttls update key_expires_at --collection-group=torpor_parts --enable-ttl \
    --async "--database=$database"

# A deleted queue's name cannot be used again for days, so each new queue has a number of its own.
queue='' verb=update
$dry_run || queue=$(queues | tail -n 1)
[[ $queue ]] || queue=$name-wakes-$(date +%s) verb=create
# A task that fails eight times is dropped. Its run is still due, and the sweep finds it.
# Cloud Tasks stops only once the attempts and the duration are both used up, and by default the
# duration has no limit. The seven pauses add up to 123 s.
change tasks queues "$verb" "$queue" "--location=$region" --max-attempts=8 --min-backoff=1s \
    --max-backoff=60s --max-retry-duration=120s

# In the repository that a project's functions share, a build could replace any of their images.
exists artifacts repositories describe "$name-images" "--location=$region" ||
    change artifacts repositories create "$name-images" "--location=$region" \
        --repository-format=docker

project_changes make
grant artifacts repositories add-iam-policy-binding "$name-images" "--location=$region" \
    "--member=serviceAccount:$builder" --role=roles/artifactregistry.writer --condition=None
grant tasks queues add-iam-policy-binding "$queue" "--location=$region" \
    "--member=serviceAccount:$runner" --role=roles/cloudtasks.enqueuer
[[ -z $blobs ]] || grant storage buckets add-iam-policy-binding "gs://$blobs" \
    "--member=serviceAccount:$runner" --role=roles/storage.objectUser --condition=None
for secret in ${secrets[@]+"${secrets[@]}"}; do
    grant secrets add-iam-policy-binding "$(secret_in "$secret")" \
        "--member=serviceAccount:$runner" --role=roles/secretmanager.secretAccessor --condition=None
done
# The function names the caller in each task, and Cloud Tasks makes the caller's token.
for member in "$runner" "service-$number@gcp-sa-cloudtasks.iam.gserviceaccount.com"; do
    grant iam service-accounts add-iam-policy-binding "$caller" "--member=serviceAccount:$member" \
        --role=roles/iam.serviceAccountUser
done
[[ -z $you ]] || grant iam service-accounts add-iam-policy-binding "$caller" "--member=$you" \
    --role=roles/iam.serviceAccountTokenCreator

# Each request that Google lets in needs a thread, or it would wait with its clock running.
concurrency=16
settings="TORPOR_STORE=$store,TORPOR_GCP_URL=$url,TORPOR_GCP_CALLER=$caller"
settings+=",TORPOR_GCP_QUEUE=projects/$project/locations/$region/queues/$queue"
settings+=",TORPOR_GCP_TIMEOUT=$timeout,WORKERS=1,THREADS=$((concurrency * 2))"
# Always set, so that an account which is no longer given to --allow is shut out.
settings+=",TORPOR_GCP_ALLOW=${allowed[*]}"
[[ -z $blobs ]] || settings+=",TORPOR_BLOBS=gs://$blobs/$name"
[[ -z $shards ]] || settings+=",TORPOR_DUE_SHARDS=$shards"
flags=(--no-allow-unauthenticated)
! $public || flags=(--allow-unauthenticated)
((${#secrets[@]} == 0)) || flags+=("--update-secrets=$(IFS=, && echo "${secrets[*]}")")
change functions deploy "$name" --gen2 "--region=$region" --runtime=python313 "--source=$source" \
    --entry-point=handler --trigger-http "--service-account=$runner" \
    "--build-service-account=projects/$project/serviceAccounts/$builder" \
    "--docker-repository=projects/$project/locations/$region/repositories/$name-images" \
    "--timeout=${timeout}s" --memory=1Gi --cpu=1 "--concurrency=$concurrency" \
    "--update-env-vars=$settings" --update-labels=deployer=torpor "${flags[@]}" \
    ${rest[@]+"${rest[@]}"}

# Torpor 0.1.0 gave builds this role, which can read and delete in every bucket.
if roles_of "$builder" | grep '^roles/cloudbuild.builds.builder' >/dev/null; then
    change projects remove-iam-policy-binding "$project" "--member=serviceAccount:$builder" \
        --role=roles/cloudbuild.builds.builder --all
fi

for member in "${allowed[@]}"; do
    grant run services add-iam-policy-binding "$name" "--region=$region" \
        "--member=serviceAccount:$member" --role=roles/run.invoker
done

verb=create
! exists scheduler jobs describe "$name-sweep" "--location=$region" || verb=update
change scheduler jobs "$verb" http "$name-sweep" "--location=$region" '--schedule=* * * * *' \
    "--uri=$url/sweep" --http-method=post "--attempt-deadline=${timeout}s" \
    "--oidc-service-account-email=$caller" "--oidc-token-audience=$url"
# The first sweep records the app in the store, arms its schedules and retries its stalled runs.
change scheduler jobs run "$name-sweep" "--location=$region"

# In a project from before April 2021, Pub/Sub cannot make the caller's token without this.
((${#topics[@]} == 0)) || grant iam service-accounts add-iam-policy-binding "$caller" \
    "--member=serviceAccount:service-$number@gcp-sa-pubsub.iam.gserviceaccount.com" \
    --role=roles/iam.serviceAccountTokenCreator
for topic in ${topics[@]+"${topics[@]}"}; do
    subscription=$(subscription_to "$topic")
    command=(create "$subscription" "--topic=$topic" "--labels=torpor=$name")
    ! exists pubsub subscriptions describe "$subscription" || command=(update "$subscription")
    # By default a subscription is deleted after 31 quiet days, and a failure is retried at once.
    change pubsub subscriptions "${command[@]}" "--push-endpoint=$url/" \
        "--push-auth-service-account=$caller" "--push-auth-token-audience=$url" \
        "--ack-deadline=$((timeout < 600 ? timeout : 600))" --expiration-period=never \
        --min-retry-delay=10s --max-retry-delay=600s
done

[[ $you != user:* ]] || alarm_options+=("--default-email=${you#user:}")
alarms make "--timeout=$timeout" ${alarm_options[@]+"${alarm_options[@]}"} ||
    echo "The alarms were NOT made. Mend what is said above, and deploy again." >&2

# As the caller, with gcloud's own login. The right to act as a new account takes a while to arrive.
caller_token() {
    local pause
    for pause in 5 10 15 30 30 30 0; do
        ask auth print-identity-token "--impersonate-service-account=$caller" "--audiences=$url" \
            --include-email --verbosity=error && return
        sleep "$pause"
    done
    return 1
}

verdict="Deployed, but not checked. To check it, run torpor doctor after these lines:"
checkup=(doctor --store "$url" --wait 5m)
torpor=$(PATH=$PATH:$here/../../.venv/bin command -v torpor) || true
status=0
if $doctor && { $dry_run || [[ $torpor ]]; }; then
    show torpor "${checkup[@]}"
    if ! $dry_run; then
        verdict="Deployed, and it works. To use it from this shell:"
        token=$(caller_token) && TORPOR_TOKEN=$token "$torpor" "${checkup[@]}" || status=1
    fi
fi
((status == 0)) || verdict="Deployed, but it did NOT pass its check. To run torpor doctor again:"
$dry_run || cat <<END

$verdict
    gcloud auth application-default login
    export TORPOR_STORE=$url
    export TORPOR_GCP_CALLER=$caller
END
exit "$status"
