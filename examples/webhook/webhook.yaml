# Installs the webhook. It needs cert-manager. Change the three values that are marked CHANGE.
apiVersion: v1
kind: Namespace
metadata:
  name: image-placement
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: webhook
  namespace: image-placement
---
# This grants nothing by itself. Each namespace that has pull secrets binds it: see namespace.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: image-placement-pull-secrets
rules:
  - apiGroups: ['']
    resources: [secrets]
    verbs: [get]
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: self-signed
  namespace: image-placement
spec:
  selfSigned: {}
---
# The API server trusts this authority, so the server's own certificate can be renewed with no gap.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: authority
  namespace: image-placement
spec:
  isCA: true
  commonName: image-placement
  duration: 87600h
  secretName: authority
  issuerRef:
    name: self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: authority
  namespace: image-placement
spec:
  ca:
    secretName: authority
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: webhook
  namespace: image-placement
spec:
  secretName: webhook-tls
  dnsNames: [webhook.image-placement.svc]
  issuerRef:
    name: authority
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook
  namespace: image-placement
spec:
  replicas: 2
  selector:
    matchLabels:
      app: image-placement
  template:
    metadata:
      labels:
        app: image-placement
    spec:
      serviceAccountName: webhook
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app: image-placement
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          image: registry.example/image-placement-webhook:1 # CHANGE: the image that you built
          args:
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --fleet=linux/amd64,linux/arm64 # CHANGE: every platform that your cluster has
            - --pull-secrets
            # This is true only if your network plugin enforces the NetworkPolicy below.
            - --trust-network-policy
          ports:
            - name: https
              containerPort: 8443
          readinessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          lifecycle:
            # The Service needs a moment to stop sending requests to a pod that is leaving.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: tls
              mountPath: /tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: webhook-tls
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: webhook
  namespace: image-placement
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: image-placement
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
  namespace: image-placement
spec:
  selector:
    app: image-placement
  ports:
    - name: https
      port: 443
      targetPort: https
---
# Without this, any pod could send a review in the name of another namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-the-api-server
  namespace: image-placement
spec:
  podSelector:
    matchLabels:
      app: image-placement
  policyTypes: [Ingress]
  ingress:
    - from:
        - ipBlock:
            cidr: 192.0.2.0/28 # CHANGE: the addresses that your API server calls from
      ports:
        - port: https
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: image-placement
  annotations:
    cert-manager.io/inject-ca-from: image-placement/webhook
webhooks:
  - name: webhook.image-placement.svc
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
    # A webhook that is down must not stop pods from being created.
    failurePolicy: Ignore
    # It is called again if a later webhook adds a sidecar.
    reinvocationPolicy: IfNeeded
    namespaceSelector:
      matchLabels:
        image-placement: enabled
    clientConfig:
      service:
        name: webhook
        namespace: image-placement
        path: /mutate
    rules:
      - apiGroups: ['']
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [daemonsets]
        operations: [CREATE, UPDATE]
