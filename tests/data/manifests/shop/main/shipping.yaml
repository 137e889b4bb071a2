apiVersion: rabbitmq.com/v1beta1
kind: Queue
metadata:
  name: shipping
spec:
  name: shipping
  type: quorum
  durable: true
  arguments:
    x-dead-letter-exchange: failures
  rabbitmqClusterReference:
    name: shop
---
apiVersion: rabbitmq.com/v1beta1
kind: Binding
metadata:
  name: shipping-orders
spec:
  source: orders
  destination: shipping
  destinationType: queue
  routingKey: order.*.paid
  rabbitmqClusterReference:
    name: shop
