# What the agent sends to Envoy, as a Go template over `layout`. Nothing here retries or buffers a
# body: only the bridge knows whether a call was taken. Deadlines and stalled bodies are the bridge's too.
shared:
  - &buffer 1048576
  - &ads {ads: {}, initial_fetch_timeout: 0s}
  - &http2 {max_concurrent_streams: 128, initial_stream_window_size: 1048576, initial_connection_window_size: 4194304}
  - &router
    name: envoy.filters.http.router
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
      suppress_envoy_headers: true
  - &manager
    "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
    codec_type: HTTP1
    # So that a client which asks first never sends a body that would be refused.
    proxy_100_continue: true
    generate_request_id: false
    # Nobody is internal, so Envoy obeys nobody's x-envoy-* headers, such as those that ask for retries.
    use_remote_address: true
    skip_xff_append: true
    request_headers_timeout: 10s
    stream_idle_timeout: 0s
    common_http_protocol_options: {idle_timeout: 600s}
    http_filters: [*router]
  # Tells the calling bridge whether Envoy sent any of the request on.
  - &flagged
    mappers:
      - filter: {status_code_filter: {comparison: {op: GE, value: {default_value: 400, runtime_key: memlane.flagged}}}}
        headers_to_add: [{header: {key: x-memlane-envoy-flags, value: "%RESPONSE_FLAGS%"}}]
  - &mutual
    tls_params: {tls_minimum_protocol_version: TLSv1_3, tls_maximum_protocol_version: TLSv1_3}
    tls_certificate_sds_secret_configs: [{name: node, sds_config: *ads}]
    validation_context_sds_secret_config: {name: authorities, sds_config: *ads}
  # SO_KEEPALIVE, TCP_KEEPIDLE, TCP_KEEPINTVL and TCP_KEEPCNT: a caller that vanished is dropped in 30 s.
  - &keepalive
    - {level: 1, name: 9, int_value: 1}
    - {level: 6, name: 4, int_value: 15}
    - {level: 6, name: 5, int_value: 5}
    - {level: 6, name: 6, int_value: 3}
  - &cluster
    connect_timeout: 2s
    per_connection_buffer_limit_bytes: *buffer
    circuit_breakers: {thresholds: [{max_connections: 4096, max_pending_requests: 4096, max_requests: 4096}]}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions: &protocol
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        # Both are below the listeners' own, so no connection is closed under a call that is just starting.
        common_http_protocol_options: {idle_timeout: 60s, max_connection_duration: 1800s}
        explicit_http_config: {http_protocol_options: {}}
  - &clients
    name: envoy.filters.network.http_connection_manager
    typed_config:
      <<: *manager
      stat_prefix: clients
      codec_type: AUTO
      http2_protocol_options: *http2
      http_filters:
        - name: envoy.filters.http.ext_authz
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
            transport_api_version: V3
            grpc_service: {envoy_grpc: {cluster_name: agent}, timeout: 10s}
            # No answer of the agent's has this status, so the first mapper can tell.
            status_on_error: {code: BadGateway}
        - *router
      local_reply_config:
        mappers:
          - filter:
              and_filter:
                filters:
                  - response_flag_filter: {flags: [UAEX]}
                  - status_code_filter: {comparison: {op: EQ, value: {default_value: 502, runtime_key: memlane.unchecked}}}
            {{template "failure" failure 503 "unavailable" "the node's agent is not answering, so no token can be checked; try again, and see its log"}}
          - filter: {response_flag_filter: {flags: [UF, UH, UO, NC, OM]}}
            {{template "failure" failure 503 "unavailable" "the node's sidecar is away or its gateway is overloaded; try again, and run `memlane check --cluster`"}}
          - filter: {response_flag_filter: {flags: [UC, UR, UPE]}}
            {{template "failure" failure 502 "peerLost" "the node's sidecar broke off the call, which may have run; see its log"}}
      route_config:
        virtual_hosts:
          - name: bridge
            domains: ["*"]
            routes:
              # Only gRPC needs HTTP/2, which takes Envoy twice as long for a large body.
              - {match: {prefix: /, grpc: {}}, route: {cluster: bridge-grpc, timeout: 0s}}
              - {match: {prefix: /}, route: {cluster: bridge-http, timeout: 0s}}

{{- define "failure" -}}
            status_code: {{.Status}}
            headers_to_add: [{header: {key: x-memlane-error, value: {{.Code}}}}]
            body: {inline_string: {{json .Text}}}
            body_format_override: {json_format: {code: {{.Code}}, error: "%LOCAL_REPLY_BODY%"}}
{{- end}}
{{- define "endpoint"}}[{lb_endpoints: [{endpoint: {address: {{json .}}}}]}]{{end}}

listeners:
  - name: http
    address: {{json .HTTP}}
    socket_options: *keepalive
    per_connection_buffer_limit_bytes: *buffer
    filter_chains: [{filters: [*clients]}]

  - name: https
    address: {{json .HTTPS}}
    socket_options: *keepalive
    per_connection_buffer_limit_bytes: *buffer
    filter_chains:
      - filters: [*clients]
        transport_socket_connect_timeout: 10s
        transport_socket:
          name: envoy.transport_sockets.tls
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
            common_tls_context:
              # A client that offers both gets the faster. gRPC offers only h2.
              alpn_protocols: [http/1.1, h2]
              tls_certificate_sds_secret_configs: [{name: clients, sds_config: *ads}]

  # The only way to the bridge's peer socket, where a caller's identity is believed.
  - name: peers
    address: {{json .Peers}}
    socket_options: *keepalive
    per_connection_buffer_limit_bytes: *buffer
    filter_chains:
      - transport_socket_connect_timeout: 10s
        transport_socket:
          name: envoy.transport_sockets.tls
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
            require_client_certificate: true
            # Every connection shows its certificate afresh, so one that was withdrawn stops working.
            disable_stateless_session_resumption: true
            disable_stateful_session_resumption: true
            common_tls_context: *mutual
        filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              <<: *manager
              stat_prefix: peers
              common_http_protocol_options: {idle_timeout: 600s, max_connection_duration: 3600s}
              local_reply_config: *flagged
              route_config:
                virtual_hosts:
                  - {name: bridge, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: bridge-peer, timeout: 0s}}]}

  - name: egress
    address: {{json .Egress}}
    per_connection_buffer_limit_bytes: *buffer
    filter_chains:
      - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              <<: *manager
              stat_prefix: egress
              local_reply_config: *flagged
              rds: {route_config_name: nodes, config_source: *ads}

  - name: status
    address: {{json .Status}}
    per_connection_buffer_limit_bytes: 32768
    # An overloaded Envoy should still say so.
    bypass_overload_manager: true
    filter_chains:
      - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              <<: *manager
              stat_prefix: status
              route_config:
                virtual_hosts:
                  - name: status
                    domains: ["*"]
                    routes:
                      - match: {path: /readyz, headers: [&get {name: ":method", string_match: {exact: GET}}]}
                        route: {cluster: bridge-http, prefix_rewrite: /healthz}
                      # Matching the whole of :path lets no query through to the admin interface.
                      - match: {prefix: /metrics, headers: [*get, {name: ":path", string_match: {exact: /metrics}}]}
                        route: {cluster: admin, prefix_rewrite: "/stats/prometheus?usedonly"}

routes:
  - name: nodes
    virtual_hosts:
      - name: nodes
        domains: ["*"]
        # One for each node. With cluster_header, the sidecar could name the agent, and so read the key.
        routes:
          {{- range .Nodes}}
          - match: {prefix: /, headers: [{name: x-memlane-node, string_match: {exact: {{json .Name}}}}]}
            route: {cluster: {{json .Cluster}}, timeout: 0s}
          {{- end}}

clusters:
  - <<: *cluster
    name: bridge-http
    load_assignment: {cluster_name: bridge-http, endpoints: {{template "endpoint" .BridgeHTTP}}}
  - <<: *cluster
    name: bridge-grpc
    load_assignment: {cluster_name: bridge-grpc, endpoints: {{template "endpoint" .BridgeHTTP}}}
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        <<: *protocol
        # A call that waits for room fills its window, and on a shared connection would hold up the rest.
        explicit_http_config:
          http2_protocol_options: {<<: *http2, max_concurrent_streams: 1}
  - <<: *cluster
    name: bridge-peer
    load_assignment: {cluster_name: bridge-peer, endpoints: {{template "endpoint" .BridgePeer}}}
  - name: admin
    connect_timeout: 2s
    load_assignment: {cluster_name: admin, endpoints: {{template "endpoint" .Admin}}}
  {{- range .Nodes}}
  - <<: *cluster
    name: {{json .Cluster}}
    load_assignment: {cluster_name: {{json .Cluster}}, endpoints: {{template "endpoint" .Address}}}
    # A node that fails its checks is refused at once, so that the bridge can turn to another.
    common_lb_config: {healthy_panic_threshold: {value: 0}}
    health_checks:
      - http_health_check: {host: memlane, path: /healthz, expected_statuses: [{start: 200, end: 300}]}
        interval: 2s
        timeout: 4s
        unhealthy_threshold: 2
        unhealthy_interval: 0.5s
        healthy_threshold: 1
        no_traffic_interval: 1s
        no_traffic_healthy_interval: 10s
    transport_socket:
      name: envoy.transport_sockets.tls
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
        max_session_keys: 0
        common_tls_context: *mutual
  {{- end}}
