#!/usr/bin/env bash
# Deploys examples/countdown as a private Cloud Function, with all that it needs.
# Run it again to upgrade, or to finish a deploy that failed.
#
#   infra/gcp/deploy.sh --project PROJECT [OPTION ...] [-- FLAGS FOR gcloud functions deploy]
#
#   --region REGION     default us-central1
#   --name NAME         of the function, and what its other resources begin with; default torpor
#   --database ID       the Firestore database; default (default)
#   --timeout SECONDS   the longest invocation, from 30 to 1800; default 300
#   --allow EMAIL       a service account that may call the function; give it once for each
#   --blobs BUCKET      a Cloud Storage bucket, for results past 2 MiB; they go under NAME/
#   --public            let anyone reach it, to settle promises; all else still needs a token
#   --dry-run           print the commands for a new project, and run nothing
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR source=common.sh
source "$here/common.sh"

timeout=300
access=--no-allow-unauthenticated
allowed=()
blobs=''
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
        --public) access=--allow-unauthenticated ;;
        *) return 1 ;;
    esac
}
read_options "$@"
runner=$(account runner) caller=$(account caller) builder=$(account build)
allowed+=("$caller")

exists() {
    ! $dry_run && ask "$@" >/dev/null 2>&1
}

# IAM may take a minute to hear of a new account.
grant() {
    local pause
    for pause in 1 2 4 8 15 30; do
        change "$@" && return
        sleep "$pause"
    done
    change "$@"
}

# First, so that a workflow which cannot be packed leaves the project untouched.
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
fi
# Cloud Run's predictable URL, so that the function can be told it in its first deploy.
url=https://$name-$number.$region.run.app

change services enable {artifactregistry,cloudbuild,cloudfunctions,cloudscheduler}.googleapis.com \
    {cloudtasks,firestore,iam,iamcredentials,logging,run}.googleapis.com

$dry_run || check_function

for role in runner caller build; do
    exists iam service-accounts describe "$(account "$role")" ||
        change iam service-accounts create "$name-$role" "--display-name=Torpor $name: $role"
done

if ! exists firestore databases describe "--database=$database"; then
    change firestore databases create "--database=$database" "--location=$region" \
        --type=firestore-native
elif [[ $(ask firestore databases describe "--database=$database" '--format=value(type)') != FIRESTORE_NATIVE ]]; then
    fail "The database $database is in Datastore mode. Have a new one made: --database torpor" 1
fi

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
change tasks queues "$verb" "$queue" "--location=$region" --max-attempts=8 --min-backoff=1s \
    --max-backoff=60s

grant projects add-iam-policy-binding "$project" "--member=serviceAccount:$runner" \
    --role=roles/datastore.user \
    "--condition=expression=resource.name==\"projects/$project/databases/$database\",title=torpor"
grant projects add-iam-policy-binding "$project" "--member=serviceAccount:$builder" \
    --role=roles/cloudbuild.builds.builder --condition=None
grant tasks queues add-iam-policy-binding "$queue" "--location=$region" \
    "--member=serviceAccount:$runner" --role=roles/cloudtasks.enqueuer
[[ -z $blobs ]] || grant storage buckets add-iam-policy-binding "gs://$blobs" \
    "--member=serviceAccount:$runner" --role=roles/storage.objectUser
# The function names the caller in each task, and Cloud Tasks makes the caller's token.
for member in "$runner" "service-$number@gcp-sa-cloudtasks.iam.gserviceaccount.com"; do
    grant iam service-accounts add-iam-policy-binding "$caller" "--member=serviceAccount:$member" \
        --role=roles/iam.serviceAccountUser
done
[[ -z $you ]] || grant iam service-accounts add-iam-policy-binding "$caller" "--member=$you" \
    --role=roles/iam.serviceAccountTokenCreator

# A promise's id is a credential, and Google's request log would keep it as part of the path.
if $dry_run || ! hides_promise_ids; then
    filter="resource.labels.service_name=\"$name\" AND httpRequest.requestUrl:\"/promises/\""
    change logging sinks update _Default "--add-exclusion=name=$name-promises,filter=$filter"
fi

# Each request that Google lets in needs a thread, or it would wait with its clock running.
concurrency=16
settings="TORPOR_STORE=$store,TORPOR_GCP_URL=$url,TORPOR_GCP_CALLER=$caller"
settings+=",TORPOR_GCP_QUEUE=projects/$project/locations/$region/queues/$queue"
settings+=",TORPOR_GCP_TIMEOUT=$timeout,WORKERS=1,THREADS=$((concurrency * 2))"
# Always set, so that an account which is no longer given to --allow is shut out.
settings+=",TORPOR_GCP_ALLOW=${allowed[*]}"
[[ -z $blobs ]] || settings+=",TORPOR_BLOBS=gs://$blobs/$name"
change functions deploy "$name" --gen2 "--region=$region" --runtime=python313 "--source=$source" \
    --entry-point=handler --trigger-http "$access" "--service-account=$runner" \
    "--build-service-account=projects/$project/serviceAccounts/$builder" "--timeout=${timeout}s" \
    --memory=1Gi --cpu=1 "--concurrency=$concurrency" "--update-env-vars=$settings" \
    --update-labels=deployer=torpor ${rest[@]+"${rest[@]}"}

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

$dry_run || cat <<END

Deployed. To use it from this shell:
    gcloud auth application-default login
    export TORPOR_STORE=$url
    export TORPOR_GCP_CALLER=$caller
    torpor list
END
