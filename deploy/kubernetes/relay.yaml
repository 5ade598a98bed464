apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
spec:
  replicas: 2
  minReadySeconds: 5
  strategy:
    # A stopping node needs somewhere to send its daemons.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: relay}
  template:
    metadata:
      labels: {app: relay}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # A Service named hookway-relay would otherwise set HOOKWAY_RELAY_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: relay}
      containers:
        - name: relay
          image: hookway-relay
          envFrom:
            - configMapRef: {name: hookway}
            - secretRef: {name: hookway}
          env:
            - {name: HOOKWAY_RELAY_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379"}
            - {name: HOOKWAY_RELAY_PUBLIC_URL, value: "https://$(HOOKWAY_DOMAIN)"}
            - {name: HOOKWAY_RELAY_OPS_HOST, value: 0.0.0.0}
            - {name: HOOKWAY_RELAY_OPS_PORT, value: "9100"}
          ports:
            - {name: http, containerPort: 8080}
            - {name: ops, containerPort: 9100}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            # No CPU limit: a node uses one core at most, and throttling would only add latency.
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: exports, mountPath: /data}
      volumes:
        - {name: exports, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: relay
spec:
  selector: {app: relay}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: relay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: relay}
