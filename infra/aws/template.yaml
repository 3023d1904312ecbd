# A Torpor app on AWS. From this folder: sam build && sam deploy --guided
AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Durable workflows on Lambda, with Torpor

Parameters:
  UrlAuth:
    Type: String
    Default: AWS_IAM
    AllowedValues: [AWS_IAM, NONE]
    Description: >-
      With NONE, anyone can reach the URL. They can settle a promise whose id they hold, and need
      the token for all else.
  TokenSecret:
    Type: String
    Default: ""
    Description: For UrlAuth NONE, the name of a Secrets Manager secret that holds the token.
  KeysSecret:
    Type: String
    Default: ""
    Description: To encrypt runs, the name of a Secrets Manager secret that holds TORPOR_KEYS.
  BlobsBucket:
    Type: String
    Default: ""
    Description: For results past 2 MiB, the name of an S3 bucket. They go under the stack's name.
  AlarmTopic:
    Type: String
    Default: ""
    Description: The ARN of an SNS topic to tell when a message is dead-lettered.

Conditions:
  IsOpen: !Equals [!Ref UrlAuth, NONE]
  HasToken: !Not [!Equals [!Ref TokenSecret, ""]]
  HasKeys: !Not [!Equals [!Ref KeysSecret, ""]]
  HasBlobs: !Not [!Equals [!Ref BlobsBucket, ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopic, ""]]

Resources:
  Function:
    Type: AWS::Serverless::Function
    Metadata:
      BuildMethod: makefile
      WorkingDirectory: ../..
    Properties:
      CodeUri: .
      Handler: on_aws.handler
      # pack.py reads these two lines.
      Runtime: python3.13
      Architectures: [arm64]
      MemorySize: 512
      Timeout: 900
      Role: !GetAtt FunctionRole.Arn
      # Each short sleep is a hop from Lambda to SQS and back, and Lambda would stop the 16th.
      RecursiveLoop: Allow
      LoggingConfig:
        LogGroup: !Ref Logs
      Environment:
        Variables:
          TORPOR_STORE: !Sub dynamodb://${Table}
          TORPOR_TIMER: !Sub
            sqs://${AWS::Region}/${AWS::AccountId}/${Queue.QueueName}?group=${Schedules}&role=${RingRole.Arn}
          TORPOR_TOKEN: !If
            - HasToken
            - !Sub "{{resolve:secretsmanager:${TokenSecret}}}"
            - ""
          TORPOR_KEYS: !If
            - HasKeys
            - !Sub "{{resolve:secretsmanager:${KeysSecret}}}"
            - ""
          TORPOR_BLOBS: !If [HasBlobs, !Sub "s3://${BlobsBucket}/${AWS::StackName}", ""]
      FunctionUrlConfig:
        AuthType: !Ref UrlAuth
      Events:
        Rings:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]

  # SAM adds these two only where AuthType is written out as NONE.
  OpenUrl:
    Type: AWS::Lambda::Permission
    Condition: IsOpen
    Properties:
      FunctionName: !Ref Function
      Principal: "*"
      Action: lambda:InvokeFunctionUrl
      FunctionUrlAuthType: NONE

  OpenInvoke:
    Type: AWS::Lambda::Permission
    Condition: IsOpen
    Properties:
      FunctionName: !Ref Function
      Principal: "*"
      Action: lambda:InvokeFunction
      InvokedViaFunctionUrl: true

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      PointInTimeRecoverySpecification:
        PointInTimeRecoveryEnabled: true
      # Set only on finished runs of an app that has `retain`, and on message keys that expire.
      TimeToLiveSpecification:
        AttributeName: ttl
        Enabled: true
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: due_key, AttributeType: S}
        - {AttributeName: due_at, AttributeType: "N"}
        - {AttributeName: list_key, AttributeType: S}
        - {AttributeName: workflow_key, AttributeType: S}
        - {AttributeName: rank, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema:
            - {AttributeName: due_key, KeyType: HASH}
            - {AttributeName: due_at, KeyType: RANGE}
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: list
          KeySchema:
            - {AttributeName: list_key, KeyType: HASH}
            - {AttributeName: rank, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [app]}
        - IndexName: workflow
          KeySchema:
            - {AttributeName: workflow_key, KeyType: HASH}
            - {AttributeName: rank, KeyType: RANGE}
          Projection: {ProjectionType: INCLUDE, NonKeyAttributes: [app]}

  # The queues hold only rings. The sweep makes up for any that are lost with them.
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 5400 # Six times the function's timeout, as AWS advises.
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetters.Arn
        maxReceiveCount: 5

  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A message could not be handled. The function's log says why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions:
        - {Name: QueueName, Value: !GetAtt DeadLetters.QueueName}
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopic], !Ref AWS::NoValue]

  Schedules:
    Type: AWS::Scheduler::ScheduleGroup

  Sweep:
    Type: AWS::Scheduler::Schedule
    Properties:
      GroupName: !Ref Schedules
      ScheduleExpression: rate(1 minute)
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !GetAtt Function.Arn
        RoleArn: !GetAtt SweepRole.Arn
        Input: '{"sweep": true}'
        RetryPolicy: {MaximumRetryAttempts: 0} # The next one is a minute away.

  FunctionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      # Add a policy here for whatever your steps use.
      Policies:
        - PolicyName: torpor
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action:
                  - dynamodb:BatchGetItem
                  - dynamodb:BatchWriteItem
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !GetAtt Table.Arn
              - Effect: Allow
                Action: [dynamodb:Query]
                Resource: !Sub ${Table.Arn}/index/*
              - Effect: Allow
                Action:
                  - sqs:ChangeMessageVisibility
                  - sqs:DeleteMessage
                  - sqs:GetQueueAttributes
                  - sqs:ReceiveMessage
                  - sqs:SendMessage
                Resource: !GetAtt Queue.Arn
              - Effect: Allow
                Action: [scheduler:CreateSchedule]
                Resource: !Sub
                  arn:${AWS::Partition}:scheduler:${AWS::Region}:${AWS::AccountId}:schedule/${Schedules}/*
              - Effect: Allow
                Action: [iam:PassRole]
                Resource: !GetAtt RingRole.Arn
                Condition:
                  StringEquals: {"iam:PassedToService": scheduler.amazonaws.com}
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn

  BlobsPolicy:
    Type: AWS::IAM::Policy
    Condition: HasBlobs
    Properties:
      PolicyName: blobs
      Roles: [!Ref FunctionRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:DeleteObject, s3:GetObject, s3:PutObject]
            Resource: !Sub arn:${AWS::Partition}:s3:::${BlobsBucket}/${AWS::StackName}/*
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: !Sub arn:${AWS::Partition}:s3:::${BlobsBucket}

  RingRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
      Policies:
        - PolicyName: ring
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:SendMessage]
                Resource: !GetAtt Queue.Arn

  SweepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: scheduler.amazonaws.com}
            Action: sts:AssumeRole
            Condition:
              StringEquals: {"aws:SourceAccount": !Ref AWS::AccountId}
      Policies:
        - PolicyName: sweep
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource: !GetAtt Function.Arn

  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Start, watch and steer runs through the function's URL
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [lambda:InvokeFunctionUrl]
            Resource: !GetAtt Function.Arn
          # Without the condition, a caller could hand the function an event of its own making.
          - Effect: Allow
            Action: [lambda:InvokeFunction]
            Resource: !GetAtt Function.Arn
            Condition:
              Bool: {"lambda:InvokedViaFunctionUrl": "true"}

Outputs:
  Url:
    Description: For torpor.connect() and --store
    Value: !GetAtt FunctionUrl.FunctionUrl
  Store:
    Description: The same runs, straight from the table
    Value: !Sub dynamodb://${Table}?region=${AWS::Region}
  CallerPolicy:
    Description: Attach it to whoever uses the URL
    Value: !Ref CallerPolicy
  DeadLetters:
    Value: !Ref DeadLetters
