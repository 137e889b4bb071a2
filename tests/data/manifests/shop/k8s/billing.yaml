apiVersion: rabbitmq.com/v1beta1
kind: Queue
metadata:
  name: billing
spec:
  name: billing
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
  name: billing-orders
spec:
  source: orders
  destination: billing
  destinationType: queue
  routingKey: order.*.creat*
  rabbitmqClusterReference:
    name: shop
---
apiVersion: v1
kind: Service
metadata:
  name: billing
spec:
  ports:
    - port: 8080
