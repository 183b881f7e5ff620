team:
  type: choice
  instructions: Which team should handle this?
  options:
    billing: charges, invoices and subscriptions
    shipping: deliveries, parcels and returns
    technical: the app, the website and signing in
refund:
  type: boolean
  instructions: Does the customer ask for money back?
