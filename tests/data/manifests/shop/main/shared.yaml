apiVersion: rabbitmq.com/v1beta1
kind: Exchange
metadata:
  name: orders
spec:
  name: orders
  type: topic
  durable: true
  rabbitmqClusterReference:
    name: shop
---
apiVersion: rabbitmq.com/v1beta1
kind: Exchange
metadata:
  name: failures
spec:
  name: failures
  type: fanout
  durable: true
  rabbitmqClusterReference:
    name: shop
---
apiVersion: rabbitmq.com/v1beta1
kind: Queue
metadata:
  name: failures
spec:
  name: failures
  durable: true
  rabbitmqClusterReference:
    name: shop
---
apiVersion: rabbitmq.com/v1beta1
kind: Binding
metadata:
  name: failures
spec:
  source: failures
  destination: failures
  destinationType: queue
  rabbitmqClusterReference:
    name: shop
