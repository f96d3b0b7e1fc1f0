{{- $labels := include "memlane.labels" (list . "operator") }}
# Each node's agent watches this Service's endpoints, and sends its telemetry to all of them.
apiVersion: v1
kind: Service
metadata:
  name: memlane-telemetry
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- nindent 4 $labels }}
spec:
  clusterIP: None
  selector: {{- include "memlane.selector" "operator" | nindent 4 }}
  ports:
    - {name: otlp, port: 4318, targetPort: telemetry, appProtocol: https}
{{- $findReplicas := `{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}` }}
{{- $trustThem := `{apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [memlane], verbs: [list, watch]}` }}
{{- $knowAgents := `{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}` }}
{{ include "memlane.grant" (list . "Role" "memlane-telemetry-sender" "node" $findReplicas) }}
{{ include "memlane.grant" (list . "ClusterRole" "memlane-telemetry-sender" "node" $trustThem) }}
{{ include "memlane.grant" (list . "ClusterRole" "memlane-telemetry-receiver" "operator" $knowAgents) }}
