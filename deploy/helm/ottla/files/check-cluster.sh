# shellcheck shell=bash
# Fails if the running cluster would be harmed by going to REPLICAS nodes and VOTERS voters, or by a
# rolling restart.
set -euo pipefail

refuse() {
  echo "error: $*" >&2
  echo "Nothing has changed. If this was a rollback, Helm now has it as pending. To clear that," \
    "roll back with --no-hooks to the revision that helm history shows as deployed." >&2
  exit 1
}

# Prints a command line that runs ottla as the cluster's administrator.
as_admin() {
  echo "kubectl exec -n $NAMESPACE $STATEFUL_SET-0 -- ottla $* --command-config /tmp/admin.properties"
}

if ! status=$(ottla cluster status --json --command-config /tmp/admin.properties); then
  # The cluster is down or does not exist yet, and this may be the upgrade that mends it. So refuse
  # only to delete a pod. Bash fails differently for a name that does not resolve.
  first_deleted=$STATEFUL_SET-$REPLICAS
  attempt=$(timeout 10 bash -c ": </dev/tcp/$first_deleted.$NODES_DOMAIN/9404" 2>&1) || true
  [[ $attempt == *"Name or service not known"* ]] ||
    refuse "the cluster cannot say whether $first_deleted, which would be deleted, holds records."
  echo "The cluster cannot be asked, but no pod will be deleted."
  exit 0
fi

# The image has no JSON parser. Only an entry of `nodes` has a state, and only a member of the quorum
# has a lag. The voters come before the nodes, and the observers after them.
mapfile -t nodes < <(grep -oE '\{"id":[0-9]+,[^{}]*"state":[^{}]*' <<<"$status")
mapfile -t voter_ids < <(grep -oE '"id":[0-9]+,"lag"' <<<"${status%%\"nodes\":*}" | tr -dc '0-9\n')
((${#nodes[@]} && ${#voter_ids[@]})) || refuse "cannot read the cluster's status: $status"

last=0
unready=()
for node in "${nodes[@]}"; do
  id=${node%%,*}
  id=${id##*:}
  ((id < REPLICAS)) || refuse "node $id is still in the cluster, and replicas=$REPLICAS would delete its pod." \
    "First move its replicas to the other nodes: $(as_admin cluster remove "$id" --execute --wait)"
  ((id < last)) || last=$id
  [[ $node == *'"ready":true'* ]] || unready+=("$id")
done

for id in "${voter_ids[@]}"; do
  ((id < VOTERS)) || refuse "node $id is a voter, and would no longer be a controller." \
    "First take its vote: $(as_admin cluster voter remove "$id" --execute)"
done

# Kubernetes restarts the last pod first, and does not look at the others before it does. So the last
# pod may be the one that is down, as it is after an upgrade that failed.
advice="A rolling restart could take partitions offline. To go on all the same, give Helm --no-hooks."
advice+=" For the cause, run: $(as_admin cluster check)"
for id in "${unready[@]}"; do
  ((id == last)) || refuse "node $id is not ready. $advice"
done
((${#unready[@]})) || [[ $status == *'"under_replicated":0,'* ]] ||
  refuse "some replicas are not in sync. $advice"
echo "The cluster can take this change."
