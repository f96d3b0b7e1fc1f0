{{/*
The settings of each DaemonSet, as a JSON list: the groups by name, then the remaining nodes.
Each is `node` under the group's own keys, with sizes in bytes and the node affinity that keeps
groups apart.
*/}}
{{- define "memlane.nodeGroups" -}}
{{- if hasKey .Values.node "nodeLabel" }}
{{- fail "nodeLabel is a key of a group in nodeGroups; to choose nodes for the whole installation, set node.nodeSelector" }}
{{- end }}
{{- $groups := list }}
{{- $taken := list }}
{{- range $name, $own := .Values.nodeGroups }}
  {{- $label := splitList "=" $own.nodeLabel }}
  {{- $has := dict "key" (first $label) "operator" "In" "values" (rest $label) }}
  {{- $identity := dict "group" $name "name" (print "memlane-node-" $name) "path" (print "nodeGroups." $name) "match" (append $taken $has) }}
  {{- $groups = append $groups (mergeOverwrite (deepCopy $.Values.node) (deepCopy $own) $identity) }}
  {{- $taken = append $taken (merge (dict "operator" "NotIn") $has) }}
{{- end }}
{{- if not .Values.onlyNodeGroups }}
  {{- $groups = append $groups (merge (dict "group" "" "name" "memlane-node" "path" "node" "match" $taken) (deepCopy .Values.node)) }}
{{- else if not $groups }}
  {{- fail "onlyNodeGroups is true and nodeGroups is empty, so no node would run memlane; add a group, as values-dsa.yaml does" }}
{{- end }}

{{- range $groups }}
  {{- $size := include "memlane.bytes" (list (print .path ".pool.size") .pool.size) | int64 }}
  {{- $huge := include "memlane.bytes" (list (print .path ".pool.hugepages") .pool.hugepages) | int64 }}
  {{- $transfer := include "memlane.bytes" (list (print .path ".dsa.provision.maxTransfer") .dsa.provision.maxTransfer) | int64 }}
  {{- if lt $size 2097152 }}
    {{- fail (printf "%s.pool.size is %d bytes, less than one segment of 2Mi; give it a unit, such as 8Gi" .path $size) }}
  {{- else if ne (mod $huge 2097152) 0 }}
    {{- fail (printf "%s.pool.hugepages is %d bytes, which is not a multiple of 2Mi; give a size such as 4Gi, not a number of pages" .path $huge) }}
  {{- else if gt $huge $size }}
    {{- fail (printf "%s.pool.hugepages is more than pool.size, so some could never be used; raise pool.size" .path) }}
  {{- else if and .pool.hugepagesOnly (eq $huge 0) }}
    {{- fail (printf "%s.pool.hugepagesOnly is true and no hugepages are requested; set pool.hugepages" .path) }}
  {{- else if and .dsa.provision.enabled (not .dsa.enabled) }}
    {{- fail (printf "%s.dsa.provision.enabled is true and dsa.enabled is not; set both" .path) }}
  {{- else if and .dsa.provision.enabled (eq (add .dsa.provision.sharedQueues .dsa.provision.dedicatedQueues) 0) }}
    {{- fail (printf "%s.dsa.provision makes no queue; set sharedQueues or dedicatedQueues" .path) }}
  {{- else if or (lt $transfer 4096) (not (regexMatch "^10*$" (printf "%b" $transfer))) }}
    {{- fail (printf "%s.dsa.provision.maxTransfer is %d bytes; give a power of two of 4Ki or more, such as 2Gi" .path $transfer) }}
  {{- else if gt (int .dsa.reservedPerQueue) (int .dsa.podsPerQueue) }}
    {{- fail (printf "%s.dsa.reservedPerQueue is more than podsPerQueue, of which it is a part" .path) }}
  {{- else if dig "limits" "memory" "" .resources.sidecar }}
    {{- fail (printf "%s.resources.sidecar.limits.memory follows from the pool; remove it and set pool.size" .path) }}
  {{- end }}
  {{- $_ := set .pool "size" (.pool.hugepagesOnly | ternary $huge $size) }}
  {{- $_ := set .pool "hugepages" $huge }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/*
Ordinary pages are charged to the sidecar, so its limit covers the whole pool, and 1280Mi for the
most rings that a node can have and for the process itself.
*/}}
{{- define "memlane.sidecarResources" -}}
{{- $ordinary := .pool.hugepagesOnly | ternary 0 (int64 .pool.size) }}
{{- $derived := dict "limits" (dict "memory" (printf "%dMi" (add 1280 (div (add $ordinary 1048575) 1048576)))) }}
{{- with .pool.hugepages }}
  {{- $pages := dict "hugepages-2Mi" (printf "%dMi" (div (int64 .) 1048576)) }}
  {{- $derived = merge $derived (dict "limits" $pages "requests" $pages) }}
{{- end }}
{{- merge $derived (deepCopy .resources.sidecar) | toJson }}
{{- end }}

{{- define "memlane.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ include "memlane.text" $value | quote }}}
{{- end }}
{{- end }}
