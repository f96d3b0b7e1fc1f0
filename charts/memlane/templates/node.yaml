{{- $sidecarUID := 47011 }}
{{- range include "memlane.nodeGroups" . | fromJsonArray }}
{{- $madeUp := and .dsa.enabled .dsa.madeUpRoot }}
{{- /* Under the kubelet's directory, because /run often forbids execution. */}}
{{- $preloadDir := print (clean .kubeletDir) "/plugins/memlane.io" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "memlane.labels" (list $ "node") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "memlane.selector" "node" | nindent 6 }}
      app.kubernetes.io/node-group: {{ quote .group }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: {{ .maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- include "memlane.labels" (list $ "node") | nindent 8 }}
        app.kubernetes.io/node-group: {{ quote .group }}
      annotations: {{ merge (dict "kubectl.kubernetes.io/default-container" "sidecar") (.podAnnotations | default dict) (include "memlane.telemetryAnnotations" $ | fromJson) | include "memlane.strings" }}
    spec:
      {{- include "memlane.scheduling" (list $ .) | nindent 6 }}
      affinity:
        {{- with .match }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: {{ toJson . }}
        {{- end }}
        # When a node changes its group, the new pod waits for the old one to give up the sockets.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "memlane.selector" "node" | nindent 18 }}
      serviceAccountName: memlane-node
      # Only the agent mounts a token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      # A caller is identified by its pid, which is visible only in the host's namespace.
      hostPID: true
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sidecar
          {{- include "memlane.image" $ | nindent 10 }}
          command: [memlane-sidecar]
          args:
            - --identity=agent
            - --user={{ $sidecarUID }}
            - --socket=/run/memlane/memlane.sock
            - --state-dir=/var/lib/memlane-sidecar
            - --memory={{ int64 .pool.size }}
            - --hugepages={{ if .pool.hugepagesOnly }}required{{ else if .pool.hugepages }}auto{{ else }}off{{ end }}
            - --share={{ int .pool.sharePercent }}
            - --log={{ .logLevel }}
            {{- if $.Values.telemetry.prometheus.enabled }}
            - "--prometheus=[::]:{{ int $.Values.telemetry.prometheus.port }}"
            {{- end }}
            {{- include "memlane.gateway.sidecarArgs" $ | indent 12 }}
          env:
            - {name: MEMLANE_ADMIN_SOCKET, value: /run/memlane-admin/admin.sock}
            - {name: MEMLANE_DSA_DEV, value: /run/memlane-queues}
            {{- with $madeUp }}
            - {name: MEMLANE_DSA_SYSFS, value: {{ print . "/sys" | quote }}}
            {{- end }}
            {{- include "memlane.telemetryEnv" $ | indent 12 }}
            {{- include "memlane.env" .extraEnv | indent 12 }}
          {{- if $.Values.telemetry.prometheus.enabled }}
          ports:
            - {name: metrics, containerPort: {{ int $.Values.telemetry.prometheus.port }}}
          {{- end }}
          # It starts as root to take over its directories, and serves as --user with SYS_NICE alone,
          # or with SYS_RAWIO too for DSA portals.
          securityContext:
            {{- if .dsa.enabled }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "memlane.confined" (list "CHOWN" "SETGID" "SETPCAP" "SETUID" "SYS_NICE") | nindent 12 }}
            {{- end }}
          resources: {{ include "memlane.sidecarResources" . }}
          startupProbe:
            exec: {command: [memlane-sidecar, ping]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 30
          livenessProbe:
            exec: {command: [memlane-sidecar, ping]}
            periodSeconds: 20
            timeoutSeconds: 5
          {{- include "memlane.gateway.drain" $ | indent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: socket, mountPath: /run/memlane}
            - {name: admin, mountPath: /run/memlane-admin}
            - {name: queues, mountPath: /run/memlane-queues, readOnly: true}
            - {name: sidecar-state, mountPath: /var/lib/memlane-sidecar}
            {{- if include "memlane.telemetryVolume" $ }}
            - {name: otlp, mountPath: /etc/memlane-otlp, readOnly: true}
            {{- end }}
            {{- include "memlane.gateway.sidecarMounts" $ | indent 12 }}
            {{- with $madeUp }}
            - {name: made-up, mountPath: {{ quote . }}, readOnly: true}
            {{- end }}

        - name: agent
          {{- include "memlane.image" $ | nindent 10 }}
          command: [memlane-agent]
          args:
            - {{ print "--cri-socket=/run/containerd/" (base .containerdSocket) | quote }}
            {{- include "memlane.gateway.agentArgs" $ | indent 12 }}
            - --operator-namespace={{ $.Release.Namespace }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: agent-health, containerPort: 9441}
          securityContext: {{- include "memlane.confined" list | nindent 12 }}
          resources: {{ toJson .resources.agent }}
          {{- include "memlane.httpProbes" "agent-health" | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: admin, mountPath: /run/memlane-admin}
            - {name: queues, mountPath: /run/memlane-queues, readOnly: true}
            - {name: agent-state, mountPath: /var/lib/memlane-agent}
            {{- include "memlane.gateway.agentMounts" $ | indent 12 }}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            # The directory, because the socket is replaced when containerd restarts. Propagation
            # lets go of the root file systems of containers that end.
            - {name: containerd, mountPath: /run/containerd, readOnly: true, mountPropagation: HostToContainer}

        - name: device-plugin
          {{- include "memlane.image" $ | nindent 10 }}
          command: [memlane-device-plugin]
          args:
            - --slots={{ int .slots }}
            - {{ print "--preload-dir=" $preloadDir | quote }}
            {{- range $name, $value := .extraEnv }}
            - {{ printf "--pod-env=%s=%s" $name (include "memlane.text" $value) | quote }}
            {{- end }}
            {{- if .dsa.enabled }}
            - --dsa
            - --sidecar-uid={{ $sidecarUID }}
            - --pods-per-queue={{ int .dsa.podsPerQueue }}
            {{- if hasKey .dsa "reservedPerQueue" }}
            - --reserved-per-queue={{ int .dsa.reservedPerQueue }}
            {{- end }}
            - --slot-queues={{ .dsa.queueWithSlot }}
            - --cdi-dir={{ if .dsa.cdiDir }}/var/run/cdi{{ end }}
            {{- with $madeUp }}
            - {{ printf "--sysfs=%s/sys" . | quote }}
            - {{ printf "--dev=%s/dev" . | quote }}
            {{- else }}
            - --dev=/host/dev
            {{- end }}
            {{- end }}
            {{- if .dsa.provision.enabled }}
            - --provision
            - --shared-queues={{ int .dsa.provision.sharedQueues }}
            - --dedicated-queues={{ int .dsa.provision.dedicatedQueues }}
            - --block-on-fault={{ .dsa.provision.blockOnFault }}
            - --max-transfer={{ include "memlane.bytes" (list (print .path ".dsa.provision.maxTransfer") .dsa.provision.maxTransfer) }}
            {{- with .dsa.provision.devices }}
            - --provision-devices={{ join "," . }}
            {{- end }}
            {{- end }}
          {{- with .devicePluginEnv }}
          env: {{- include "memlane.env" . | indent 12 }}
          {{- end }}
          ports:
            - {name: plugin-health, containerPort: 9442}
          securityContext:
            {{- if .dsa.enabled }}
            privileged: true
            readOnlyRootFilesystem: true
            {{- else }}
            {{- include "memlane.confined" list | nindent 12 }}
            {{- end }}
          resources: {{ toJson .resources.devicePlugin }}
          {{- include "memlane.httpProbes" "plugin-health" | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: kubelet, mountPath: /var/lib/kubelet/device-plugins}
            - {name: preload, mountPath: {{ quote $preloadDir }}}
            - {name: queues, mountPath: /run/memlane-queues}
            {{- if .dsa.enabled }}
            - {name: device-nodes, mountPath: /run/memlane-devices}
            - {name: plugin-state, mountPath: /var/lib/memlane}
            {{- if .dsa.cdiDir }}
            - {name: cdi, mountPath: /var/run/cdi}
            {{- end }}
            {{- with $madeUp }}
            - {name: made-up, mountPath: {{ quote . }}}
            {{- else }}
            - {name: dev, mountPath: /host/dev}
            {{- end }}
            {{- end }}
        {{- include "memlane.gateway.container" $ | indent 8 }}

      volumes:
        - {name: socket, hostPath: {path: /run/memlane, type: DirectoryOrCreate}}
        - {name: containerd, hostPath: {path: {{ dir .containerdSocket | quote }}, type: Directory}}
        - {name: kubelet, hostPath: {path: {{ print (clean .kubeletDir) "/device-plugins" | quote }}, type: Directory}}
        - {name: preload, hostPath: {path: {{ quote $preloadDir }}, type: DirectoryOrCreate}}
        - {name: admin, emptyDir: {}}
        # It holds device nodes, which the kubelet's own file system may forbid.
        - {name: queues, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: sidecar-state, emptyDir: {}}
        {{- include "memlane.telemetryVolume" $ | indent 8 }}
        - {name: agent-state, emptyDir: {}}
        {{- include "memlane.gateway.volumes" $ | indent 8 }}
        - name: token
          projected:
            defaultMode: 0400
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - serviceAccountToken: {path: telemetry-token, expirationSeconds: 3600, audience: memlane.io/telemetry}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        {{- if .dsa.enabled }}
        - {name: device-nodes, hostPath: {path: /run/memlane-devices, type: DirectoryOrCreate}}
        - {name: plugin-state, hostPath: {path: /var/lib/memlane, type: DirectoryOrCreate}}
        {{- with .dsa.cdiDir }}
        - {name: cdi, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $madeUp }}
        - {name: made-up, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- else }}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        {{- end }}
        {{- end }}
{{- end }}
