{{- range list "node" "operator" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: memlane-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list $ .) | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: memlane-{{ . }}
  labels: {{- include "memlane.labels" (list $ .) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: memlane-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: memlane-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-node
  labels: {{- include "memlane.labels" (list . "node") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [memlane.io], resources: [offloadpolicies], verbs: [list, watch]}
  - {apiGroups: [memlane.io], resources: [offloadnodes], verbs: [get, list, watch, create]}
  - {apiGroups: [memlane.io], resources: [offloadnodes/status], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-operator
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # To follow a pod's owners up to its workload.
  - {apiGroups: [apps], resources: [replicasets, deployments, statefulsets, daemonsets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get]}
  - {apiGroups: [memlane.io], resources: [offloadpolicies], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [memlane.io], resources: [offloadpolicies/status], verbs: [update]}
  - {apiGroups: [memlane.io], resources: [offloadnodes], verbs: [list, watch, delete]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [memlane]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [memlane-webhook], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [memlane-operator], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: memlane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: memlane-operator}
subjects:
  - {kind: ServiceAccount, name: memlane-operator, namespace: {{ .Release.Namespace | quote }}}
---
# Whoever may view or edit a namespace may do the same with its policies and benchmark runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-view
  labels:
    {{- include "memlane.labels" (list . "rbac") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [memlane.io], resources: [offloadpolicies, offloadnodes, benchmarkruns], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: memlane-edit
  labels:
    {{- include "memlane.labels" (list . "rbac") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [memlane.io], resources: [offloadpolicies, benchmarkruns], verbs: [create, update, patch, delete, deletecollection]}
