{{- $entry := list . "entry" }}
{{- range $runner := include "maljury.runners" . | fromJsonArray }}
---
# A runner asks for no key, so only the entry service may reach it. Only an LLM runner may call out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maljury.metadata" (list $ $runner) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "maljury.selector" (list $ $runner) | nindent 6 }}
  policyTypes: [Ingress{{ if not (hasKey $.Values.llm $runner) }}, Egress{{ end }}]
  ingress:
    - ports: [{ port: 3000 }]
      from:
        - podSelector:
            matchLabels:
              {{- include "maljury.selector" $entry | nindent 14 }}
{{- end }}
{{- with .Values.networkPolicy.entryFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "maljury.metadata" $entry | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "maljury.selector" $entry | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 3000 }]
      from: {{ toJson . }}
{{- end }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "maljury.metadata" $entry | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - { hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }} }
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ include "maljury.name" $ }}, port: { name: http } }
{{- end }}
{{- end }}
